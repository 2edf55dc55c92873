//! The one next step, from where the time goes.

use crate::comparison::Comparison;
use crate::run::TooShort;
use crate::samples::{SHARED_LIBRARY, Samples, sum};

/// With less of the time than this in the JIT's code and its helpers, no pass can gain much.
const LEAST_SHARE: f64 = 0.25;
/// The flags for what the library's remedies ask.
const FLAGS: [(&str, &str); 4] = [
    ("inlining", "--inline"),
    ("a profile", "--profile"),
    ("helpers file", "--helpers FILE"),
    ("`everywhere`", "--everywhere"),
];

pub fn next_step(comparison: &Comparison<'_>) -> String {
    if comparison.agreement().is_same() == Some(false) {
        return "find what changes the output, by leaving out passes with --without, and any helpers file".to_owned();
    }
    let (stock, succeed) = (&comparison.reference, "give the program arguments with which it succeeds, after `--`");
    if stock.status.success() {
        for_speed(comparison)
    } else if stock.status.code().is_some() && stock.stderr.is_empty() {
        format!("{succeed}; or if that status is its result, {}", for_speed(comparison))
    } else {
        succeed.to_owned()
    }
}

fn for_speed(comparison: &Comparison<'_>) -> String {
    if comparison.functions_despite_cache().is_some() {
        return "turn off the program's cache of compiled code".to_owned();
    }
    if !comparison.reference.has_jit_code() {
        return "have the program link and run its objects and print their results, if it does not; then read what the \
                passes say of the hot functions, in `--dump DIR`"
            .to_owned();
    }
    let samples = match &comparison.samples {
        Ok(samples) => samples,
        Err(cause) if cause.is::<TooShort>() => {
            return "give the program a workload of a second or more".to_owned();
        }
        Err(_) => {
            return "read what the passes say of the functions that you know to be hot, in `--dump DIR`".to_owned();
        }
    };
    let [own, helpers, elsewhere] =
        [sum(&samples.functions), sum(&samples.helpers), sum(&samples.elsewhere)].map(|count| samples.share(count));
    let compiling = samples.share(samples.compiling);
    let mostly_compiles = own + helpers < LEAST_SHARE && compiling > elsewhere;
    if mostly_compiles && comparison.is_criterion() {
        "choose benchmarks that compile before they are timed, and give them a longer `--measurement-time` after `--`"
            .to_owned()
    } else if mostly_compiles {
        format!("give the program a longer workload: it spends {:.0}% of its time compiling", 100.0 * compiling)
    } else if own + helpers < LEAST_SHARE {
        let outside = 100.0 * (1.0 - own);
        format!(
            "choose a workload that runs compiled code, or compile more of it: {outside:.0}% of the time is outside the JIT's code"
        )
    } else if helpers > own
        && let Some(step) = for_helpers(samples, comparison.arguments.helpers.is_some())
    {
        step
    } else if is_trained_elsewhere(comparison, samples) {
        "train the profile on a workload like this one: the hottest function never ran in its training".to_owned()
    } else if let Some(step) = for_functions(comparison, samples) {
        step
    } else if !comparison.has_profile() {
        "try --profile, which replaces guesses by counts and spares cold functions the passes".to_owned()
    } else {
        "nothing is left that the passes know of".to_owned()
    }
}

/// The passes say nothing of a function that never ran.
fn is_trained_elsewhere(comparison: &Comparison<'_>, samples: &Samples) -> bool {
    let hottest = samples.hottest(&samples.functions).into_iter().next();
    comparison.arguments.profiling.use_profile.is_some()
        && hottest.is_some_and(|(label, _)| !comparison.explained.regions.contains_key(label))
}

fn for_helpers(samples: &Samples, has_file: bool) -> Option<String> {
    let (helper, share) = samples.hottest(&samples.helpers).into_iter().next()?;
    let (name, percent) = (&helper.name, 100.0 * share);
    Some(match (helper.is_imported, has_file) {
        _ if name == SHARED_LIBRARY => format!(
            "make fewer calls of a shared library, such as Cranelift's own of `memmove`: they have {percent:.0}% of the \
             time, and --profile counts them by name"
        ),
        (true, false) => format!(
            "write a helpers file with a fast path for %{name}, which has {percent:.0}% of the time (--helpers FILE)"
        ),
        (true, true) => {
            format!("give %{name} a fast path in the helpers file, or a wider one: it has {percent:.0}% of the time")
        }
        (false, _) => format!(
            "`{name}` has {percent:.0}% of the time, and is reached by its address or by a jump from another helper; write a \
             helpers file for the symbol that leads to it, which --profile lists, or import it by one"
        ),
    })
}

fn for_functions(comparison: &Comparison<'_>, samples: &Samples) -> Option<String> {
    let mut hottest = samples.hottest(&samples.functions).into_iter();
    let (label, remedy) =
        hottest.find_map(|(label, _)| Some((label, comparison.explained.regions.get(label)?.remedy.as_ref()?)))?;
    let flags = Vec::from_iter(FLAGS.iter().filter(|(words, _)| remedy.contains(words)).map(|&(_, flag)| flag));
    let flags = if flags.is_empty() { String::new() } else { format!(" ({})", flags.join(" ")) };
    Some(format!("in {}, {remedy}{flags}", samples.name_of(label)))
}
