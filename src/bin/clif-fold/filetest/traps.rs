//! A trap kills the process that runs into it, so run lines are executed in a child, which sends back their results.

use anyhow::Result;

/// Calls `work` with each index below `count`, and returns what it gave until one of the calls trapped.
#[cfg(unix)]
pub fn until_trap(count: usize, mut work: impl FnMut(usize) -> Vec<u8>) -> Result<Vec<Vec<u8>>> {
    use std::io::{Read, Write};
    let (mut reader, mut writer) = std::io::pipe()?;
    // SAFETY: the command has one thread, so the child may do anything that the parent could.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(std::io::Error::last_os_error().into());
    }
    if child == 0 {
        // SAFETY: these are plain system calls. The child leaves no core file, and never returns to the caller.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            for index in 0..count {
                let bytes = work(index);
                _ = writer.write_all(&bytes.len().to_ne_bytes()).and_then(|()| writer.write_all(&bytes));
            }
            libc::fflush(std::ptr::null_mut());
            libc::_exit(0);
        }
    }
    drop(writer);
    let (mut results, mut length) = (Vec::new(), [0; size_of::<usize>()]);
    while reader.read_exact(&mut length).is_ok() {
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        reader.read_exact(&mut bytes)?;
        results.push(bytes);
    }
    // SAFETY: the status may be left out.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    Ok(results)
}

/// Without `fork`, a trap ends the command.
#[cfg(not(unix))]
pub fn until_trap(count: usize, work: impl FnMut(usize) -> Vec<u8>) -> Result<Vec<Vec<u8>>> {
    Ok((0..count).map(work).collect())
}
