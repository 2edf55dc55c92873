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

/// The kernel rounds this up to its tick.
const PERIOD: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 1000 };
/// Room for about 40 frames. The handler may be on a small stack.
const LINE_BYTES: usize = 1024;
const FRAME_BYTES: u64 = 40;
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
    // SAFETY: the structures are initialised, and the handler neither allocates nor takes a lock of its own.
    unsafe {
        record(format!("entry\t{:x}\n", libc::getauxval(libc::AT_ENTRY)).as_bytes());
        // The unwinder sets itself up on its first use, which must not be in a handler.
        _Unwind_Backtrace(visit, (&raw mut *Box::new(Line::default())).cast());
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = sample as *const () as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGPROF, &action, null_mut());
        setitimer(libc::ITIMER_PROF, &libc::itimerval { it_interval: PERIOD, it_value: PERIOD }, null_mut());
    }
}

fn record(line: &[u8]) {
    if let Some(mut file) = SAMPLES.get() {
        _ = file.write_all(line);
    }
}

struct Line {
    text: Cursor<[u8; LINE_BYTES]>,
    /// Whether the walk has left the handler's own frames.
    is_in_program: bool,
}

impl Default for Line {
    fn default() -> Self {
        Self { text: Cursor::new([0; LINE_BYTES]), is_in_program: false }
    }
}

fn thread() -> libc::c_long {
    // SAFETY: the call takes no arguments, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) }
}

extern "C" fn sample(_: c_int) {
    let mut line = Line::default();
    // SAFETY: `errno` is this thread's own, and `visit` takes a `Line`.
    unsafe {
        let errno = *libc::__errno_location();
        if IS_COMPILING.get() {
            _ = write!(line.text, "compiling\t{:x}", thread());
        } else {
            _ = write!(line.text, "stack\t{:x}", thread());
            _Unwind_Backtrace(visit, (&raw mut line).cast());
        }
        _ = writeln!(line.text);
        record(&line.text.get_ref()[..line.text.position() as usize]);
        *libc::__errno_location() = errno;
    }
}

/// Adds a frame's address and its function's start. Generated code has no unwind table, so its start is 0 and the walk ends there.
extern "C" fn visit(frame: *mut c_void, line: *mut c_void) -> c_int {
    let mut was_interrupted = 0;
    // SAFETY: the unwinder passes its own frame, and the `Line` that it was given.
    let (line, address) = unsafe { (&mut *line.cast::<Line>(), _Unwind_GetIPInfo(frame, &mut was_interrupted)) };
    line.is_in_program |= was_interrupted != 0;
    if line.is_in_program && address != 0 {
        // A return address may lie just past its function.
        let address = address - usize::from(was_interrupted == 0);
        // SAFETY: it only looks the address up.
        _ = write!(line.text, "\t{address:x}\t{:x}", unsafe { _Unwind_FindEnclosingFunction(address + 1) });
    }
    if line.text.position() + FRAME_BYTES < LINE_BYTES as u64 { CONTINUE } else { STOP }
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
