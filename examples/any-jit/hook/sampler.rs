//! Samples the program's stacks on a timer, inside the copy of `cranelift-jit`. It runs in an untimed run of its own.
//!
//! Each process appends lines of tab-separated fields to its own file, and `src/samples.rs` reads them. Numbers are hexadecimal.

use crate::clif_fold_hook::{Entry, IS_COMPILING};
use cranelift_codegen::ir::{ExternalName, Function};
use cranelift_module::{FuncId, Linkage, ModuleDeclarations};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{Cursor, Write};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::UNIX_EPOCH;

/// The kernel rounds this up to its tick.
const PERIOD: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 1000 };
/// The handler may be on a small stack. Of a deeper one, it keeps the innermost frames and the two outermost.
const KEPT_FRAMES: usize = 24;
const LINE_BYTES: usize = 1024;
/// A longer walk would take much of the period.
const DEEPEST: usize = 1000;
const CONTINUE: c_int = 0;
const STOP: c_int = 5;

static SAMPLES: OnceLock<File> = OnceLock::new();

/// The time before the first function is compiled counts too.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

unsafe extern "C" {
    fn setitimer(which: c_int, new: *const libc::itimerval, old: *mut libc::itimerval) -> c_int;
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
    fn _Unwind_FindEnclosingFunction(after: usize) -> usize;
}

extern "C" fn start() {
    let Some(folder) = std::env::var_os("CLIF_FOLD_TRY_SAMPLES") else { return };
    let path = PathBuf::from(folder).join(std::process::id().to_string());
    let Ok(file) = File::options().create(true).append(true).open(path) else { return };
    // With two versions of this crate in the program, the first to start has the file.
    let is_first = file.metadata().is_ok_and(|metadata| metadata.len() == 0);
    if SAMPLES.set(file).is_err() || !is_first {
        return;
    }
    let executable = std::env::current_exe().unwrap_or_default();
    // SAFETY: the structures are initialised, and the handler neither allocates nor takes a lock of its own.
    unsafe {
        record(format!("entry\t{:x}\t{}\n", libc::getauxval(libc::AT_ENTRY), executable.display()).as_bytes());
        // The unwinder sets itself up on its first use, which must not be in a handler.
        _Unwind_Backtrace(visit, (&raw mut *Box::new(Stack::default())).cast());
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = sample as *const () as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGPROF, &action, null_mut());
        setitimer(libc::ITIMER_PROF, &libc::itimerval { it_interval: PERIOD, it_value: PERIOD }, null_mut());
        libc::atexit(check_handler);
    }
}

/// If the program has taken the signal for itself, the samples are only those of its start.
extern "C" fn check_handler() {
    // SAFETY: this only reads the action, into a structure that may be all zeros.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPROF, null_mut(), &mut action);
        action
    };
    if action.sa_sigaction != sample as *const () as usize {
        record(b"replaced\n");
    }
}

fn record(line: &[u8]) {
    if let Some(mut file) = SAMPLES.get() {
        _ = file.write_all(line);
    }
}

#[derive(Default)]
struct Stack {
    addresses: [usize; KEPT_FRAMES],
    depth: usize,
}

fn thread() -> libc::c_long {
    // SAFETY: the call takes no arguments, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

/// All the processes of a run share this clock.
fn milliseconds() -> u128 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()
}

/// Each frame is written as its address and its function's start, which is 0 for generated code.
extern "C" fn sample(_: c_int) {
    let (mut line, mut stack) = (Cursor::new([0; LINE_BYTES]), Stack::default());
    // SAFETY: `errno` is this thread's own, `visit` takes a `Stack`, and the last call only looks an address up.
    unsafe {
        let errno = *libc::__errno_location();
        if IS_COMPILING.get() {
            _ = write!(line, "compiling\t{:x}\t{:x}", thread(), milliseconds());
        } else {
            _ = write!(line, "stack\t{:x}\t{:x}", thread(), milliseconds());
            _Unwind_Backtrace(visit, (&raw mut stack).cast());
        }
        for &address in stack.addresses.iter().take(stack.depth) {
            _ = write!(line, "\t{address:x}\t{:x}", _Unwind_FindEnclosingFunction(address + 1));
        }
        _ = writeln!(line);
        record(&line.get_ref()[..line.position() as usize]);
        *libc::__errno_location() = errno;
    }
}

/// Generated code has no unwind table, so the walk ends there.
extern "C" fn visit(frame: *mut c_void, stack: *mut c_void) -> c_int {
    let mut was_interrupted = 0;
    // SAFETY: the unwinder passes its own frame, and the `Stack` that it was given.
    let (stack, address) = unsafe { (&mut *stack.cast::<Stack>(), _Unwind_GetIPInfo(frame, &mut was_interrupted)) };
    let has_left_handler = stack.depth > 0 || was_interrupted != 0;
    if has_left_handler && address != 0 {
        if stack.depth >= KEPT_FRAMES {
            stack.addresses[KEPT_FRAMES - 2] = stack.addresses[KEPT_FRAMES - 1];
        }
        // A return address may lie just past its function.
        stack.addresses[stack.depth.min(KEPT_FRAMES - 1)] = address - usize::from(was_interrupted == 0);
        stack.depth += 1;
    }
    if stack.depth < DEEPEST { CONTINUE } else { STOP }
}

/// Says where a function's code is, and where the helpers are that it imports.
pub(crate) fn defined(
    (start, size): (*const u8, usize),
    entry: &Entry,
    func: &Function,
    declarations: &ModuleDeclarations,
    look_up: &dyn Fn(&str) -> Option<*const u8>,
) {
    if SAMPLES.get().is_none() {
        return;
    }
    let mut lines = format!("code\t{:x}\t{size:x}\t{}\n", start.addr(), entry.label);
    for callee in func.dfg.ext_funcs.values() {
        let ExternalName::User(name) = callee.name else { continue };
        let declaration = declarations.get_function_decl(FuncId::from_u32(func.params.user_named_funcs()[name].index));
        if let (Linkage::Import, Some(symbol)) = (declaration.linkage, &declaration.name)
            && let Some(address) = look_up(symbol)
        {
            lines += &format!("import\t{:x}\t{}\n", address.addr(), symbol.escape_debug());
        }
    }
    record(lines.as_bytes());
}
