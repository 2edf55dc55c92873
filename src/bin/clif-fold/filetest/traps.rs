//! A run line cannot expect a trap, so one ends the command, with a message that says where.

use std::ffi::CString;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

static MESSAGE: AtomicPtr<std::ffi::c_char> = AtomicPtr::new(ptr::null_mut());

/// While this lives, a trap prints its message and exits with 1.
pub struct Guard(CString);

impl Guard {
    pub fn new(message: String) -> Self {
        let guard = Self(CString::new(message).unwrap_or_default());
        MESSAGE.store(guard.0.as_ptr().cast_mut(), Ordering::SeqCst);
        #[cfg(unix)]
        install_handler();
        guard
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        MESSAGE.store(ptr::null_mut(), Ordering::SeqCst);
    }
}

#[cfg(unix)]
fn install_handler() {
    extern "C" fn on_signal(signal: i32) {
        let message = MESSAGE.load(Ordering::SeqCst);
        // SAFETY: a non-null message belongs to a live guard, and these calls are allowed in a signal handler.
        unsafe {
            if message.is_null() {
                libc::signal(signal, libc::SIG_DFL);
            } else {
                libc::write(libc::STDERR_FILENO, message.cast(), libc::strlen(message));
                libc::_exit(1);
            }
        }
    }
    static INSTALL: std::sync::Once = std::sync::Once::new();
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that it then implies.
    INSTALL.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, libc::SA_ONSTACK);
        for signal in [libc::SIGILL, libc::SIGFPE, libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    });
}
