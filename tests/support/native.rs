//! Runs `(buffer, n) -> i64` functions on the host, and survives their traps.

use super::generator::{ARENA, BUFFER, BUSY, REQUEST, data};
use super::{link, panics};
use anyhow::Result;
use clif_fold::cranelift_codegen::ir::{Function, TrapCode};
use clif_fold::cranelift_codegen::isa::TargetIsa;
use cranelift_jit::JITModule;
use cranelift_module::FuncId;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

#[derive(Clone, PartialEq, Debug)]
#[repr(C, align(16))]
pub struct Buffer(pub [u8; BUFFER]);

pub type Kernel = unsafe extern "C" fn(*mut u8, i64) -> i64;

pub struct Loaded {
    module: Option<JITModule>,
    ids: Vec<FuncId>,
    traps: Vec<Vec<(u32, TrapCode)>>,
    pub code_sizes: Vec<usize>,
    is_bytecode: bool,
}

impl Loaded {
    pub fn new(isa: &dyn TargetIsa, functions: Vec<Function>) -> Result<Self> {
        let (ids, traps, code_sizes) = Default::default();
        let mut loaded = Self { module: None, ids, traps, code_sizes, is_bytecode: link::is_pulley(isa) };
        let module = loaded.module.insert(link::jit_module(link::for_host(isa)?));
        let define = || {
            link::define_all(module, functions, data(), |context| {
                let code = context.compiled_code().unwrap();
                loaded.traps.push(code.buffer.traps().iter().map(|trap| (trap.offset, trap.code)).collect());
                loaded.code_sizes.push(code.code_buffer().len());
            })
        };
        loaded.ids = panics::catch(define).flatten()?;
        module.finalize_definitions()?;
        Ok(loaded)
    }

    pub fn kernel(&self, index: usize) -> Kernel {
        // SAFETY: the caller of a `Kernel` vouches for its signature.
        unsafe { std::mem::transmute(self.module.as_ref().unwrap().get_finalized_function(self.ids[index])) }
    }

    /// An endless loop, or a fault where Cranelift recorded no trap, has no code.
    ///
    /// If the buffer says that it is busy, a second thread ends that once the program has asked it to.
    pub fn call(&self, index: usize, buffer: &mut Buffer, n: i64) -> Result<i64, Option<TrapCode>> {
        let kernel = self.kernel(index);
        BYTECODE.set((kernel as *const u8, None));
        let entry = match self.is_bytecode {
            #[cfg(feature = "cli")]
            true => interpret,
            _ => kernel,
        };
        let is_busy = buffer.0[BUSY as usize] != 0;
        let outcome = guarded::before_guard_page(buffer, |buffer| {
            let watchdog = guarded::Watchdog::start(if is_busy { TIME_TO_ASK } else { TIME_TO_RUN });
            // SAFETY: both words are in the buffer, and aligned.
            let [busy, request] =
                [BUSY, REQUEST].map(|at| unsafe { AtomicU32::from_ptr(buffer.add(at as usize).cast()) });
            let has_returned = AtomicBool::new(false);
            std::thread::scope(|scope| {
                if is_busy {
                    scope.spawn(|| answer(request, busy, &has_returned, &watchdog));
                }
                let outcome = guarded::call(entry, buffer, n);
                has_returned.store(true, Ordering::SeqCst);
                outcome
            })
        });
        BYTECODE.get().1.map_or(outcome, Err).map_err(|address| self.trap_at(address))
    }

    fn trap_at(&self, address: usize) -> Option<TrapCode> {
        self.traps.iter().enumerate().find_map(|(index, traps)| {
            traps
                .iter()
                .find(|(offset, _)| self.kernel(index) as usize + *offset as usize == address)
                .map(|trap| trap.1)
        })
    }
}

/// In processor time: far more than any generated program needs, and than a second thread needs to be scheduled.
const TIME_TO_RUN: Duration = Duration::from_millis(250);
const TIME_TO_ASK: Duration = Duration::from_secs(2);
const TIME_TO_NOTICE: Duration = Duration::from_millis(50);

/// The second thread.
fn answer(request: &AtomicU32, busy: &AtomicU32, has_returned: &AtomicBool, watchdog: &guarded::Watchdog) {
    while request.load(Ordering::SeqCst) == 0 && !has_returned.load(Ordering::SeqCst) {
        std::thread::sleep(Duration::from_micros(20));
    }
    if !has_returned.load(Ordering::SeqCst) {
        // By then the program is well into its loop.
        std::thread::sleep(Duration::from_micros(20));
    }
    busy.store(0, Ordering::SeqCst);
    watchdog.set(TIME_TO_NOTICE);
}

thread_local! {
    /// The Pulley function to run, and then where it trapped.
    static BYTECODE: Cell<(*const u8, Option<usize>)> = const { Cell::new((std::ptr::null(), None)) };
}

#[cfg(feature = "cli")]
unsafe extern "C" fn interpret(buffer: *mut u8, n: i64) -> i64 {
    let code = BYTECODE.get().0;
    // SAFETY: the bytecode has a kernel's signature.
    let outcome = unsafe { super::pulley::call(code, &[buffer as i64, n]) };
    BYTECODE.set((code, outcome.err()));
    outcome.unwrap_or(0)
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(module) = self.module.take() {
            // SAFETY: kernels are used only while this is alive.
            unsafe { module.free_memory() };
        }
    }
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod guarded {
    use std::cell::Cell;
    use std::sync::Once;

    #[repr(C)]
    #[derive(Default)]
    struct Recovery {
        stack: i64,
        resume: i64,
        fault: usize,
    }

    thread_local! {
        static ACTIVE: Cell<*mut Recovery> = const { Cell::new(std::ptr::null_mut()) };
    }

    /// Resumes just after the call, as if it had returned.
    unsafe extern "C" fn on_signal(signal: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
        // SAFETY: the kernel passes a valid context, and `ACTIVE` points into a frame that is waiting on this thread.
        unsafe {
            let Some(recovery) = ACTIVE.get().as_mut() else {
                libc::signal(signal, libc::SIG_DFL);
                return;
            };
            let registers = &mut (*context).uc_mcontext.gregs;
            recovery.fault = registers[libc::REG_RIP as usize] as usize;
            registers[libc::REG_RSP as usize] = recovery.stack;
            registers[libc::REG_RIP as usize] = recovery.resume;
        }
    }

    /// Interrupts this thread after some processor time, so that a miscompiled loop is a failure and not a hang.
    pub struct Watchdog(libc::timer_t);

    // SAFETY: any thread may set a timer.
    unsafe impl Sync for Watchdog {}

    impl Watchdog {
        pub fn start(limit: super::Duration) -> Self {
            // SAFETY: these are plain C structures, for which zeros are valid.
            let watchdog = unsafe {
                let (mut event, mut timer): (libc::sigevent, _) = std::mem::zeroed();
                (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGVTALRM);
                event.sigev_notify_thread_id = libc::gettid();
                assert_eq!(libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut timer), 0);
                Self(timer)
            };
            watchdog.set(limit);
            watchdog
        }

        pub fn set(&self, limit: super::Duration) {
            // SAFETY: as above, and `start` made the timer.
            unsafe {
                let mut time: libc::itimerspec = std::mem::zeroed();
                (time.it_value.tv_sec, time.it_value.tv_nsec) = (limit.as_secs() as _, limit.subsec_nanos().into());
                assert_eq!(libc::timer_settime(self.0, 0, &time, std::ptr::null_mut()), 0);
            }
        }
    }

    impl Drop for Watchdog {
        fn drop(&mut self) {
            // SAFETY: `start` made the timer.
            unsafe { libc::timer_delete(self.0) };
        }
    }

    /// Gives `work` a copy of the buffer that ends where an unmapped page begins, and copies it back. Its last word then has
    /// the hash of the arena added, which is zero unless that has been written. Another such page lies before the arena.
    pub fn before_guard_page<T>(buffer: &mut super::Buffer, work: impl FnOnce(*mut u8) -> T) -> T {
        const PAGE: usize = 4096;
        const BYTES: usize = super::ARENA + size_of::<super::Buffer>();
        thread_local! {
            // SAFETY: these calls touch only the new mapping, which is never freed.
            static PLACE: *mut [u64; super::ARENA / 8] = unsafe {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                let pages = libc::mmap(std::ptr::null_mut(), BYTES + 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
                assert_eq!(libc::mprotect(pages.byte_add(PAGE), BYTES, libc::PROT_READ | libc::PROT_WRITE), 0);
                pages.byte_add(PAGE).cast()
            };
        }
        // SAFETY: the place is this thread's own, and has room for an arena and a buffer.
        PLACE.with(|&arena| unsafe {
            let place = arena.add(1).cast::<super::Buffer>();
            arena.write_bytes(0, 1);
            place.write(buffer.clone());
            let outcome = work(place.cast());
            let hash =
                (*arena).iter().fold(0, |hash: u64, word| (hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29));
            let last = place.add(1).cast::<u64>().sub(1);
            *last = hash.wrapping_add(*last);
            *buffer = place.read();
            outcome
        })
    }

    /// The result, or the address of the faulting instruction.
    pub fn call(kernel: super::Kernel, buffer: *mut u8, n: i64) -> Result<i64, usize> {
        static INSTALL: Once = Once::new();
        // SAFETY: the handler has the signature that SA_SIGINFO asks for.
        INSTALL.call_once(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (on_signal as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
            for signal in [libc::SIGILL, libc::SIGFPE, libc::SIGSEGV, libc::SIGVTALRM] {
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        });
        let mut recovery = Recovery::default();
        ACTIVE.set(&raw mut recovery);
        let result: i64;
        // SAFETY: every register that the kernel may leave changed is saved here or declared as clobbered.
        unsafe {
            std::arch::asm!(
                "push rbx", "push rbp",
                "mov [rdx], rsp", "lea rax, [rip + 2f]", "mov [rdx + 8], rax",
                "call rcx",
                "2:", "pop rbp", "pop rbx",
                in("rdi") buffer, in("rsi") n, in("rdx") ACTIVE.get(), in("rcx") kernel, lateout("rax") result,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
            );
        }
        // SAFETY: it points to `recovery`, which the handler may have written.
        match unsafe { (*ACTIVE.replace(std::ptr::null_mut())).fault } {
            0 => Ok(result),
            address => Err(address),
        }
    }
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
mod guarded {
    pub struct Watchdog;

    impl Watchdog {
        pub fn start(_: super::Duration) -> Self {
            Self
        }

        pub fn set(&self, _: super::Duration) {}
    }

    pub fn before_guard_page<T>(buffer: &mut super::Buffer, work: impl FnOnce(*mut u8) -> T) -> T {
        work(buffer.0.as_mut_ptr())
    }

    pub fn call(kernel: super::Kernel, buffer: *mut u8, n: i64) -> Result<i64, usize> {
        // SAFETY: tests that may trap are ignored on this host.
        Ok(unsafe { kernel(buffer, n) })
    }
}
