use std::process::ExitCode;

fn main() -> ExitCode {
    return_large_blocks();
    service_catalog::cli::main()
}

/// Once glibc has seen a large block freed, it keeps such blocks in each thread's arena, and a
/// burst of large reviews then holds its memory several times over. A fixed threshold stops that.
fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: this only sets a number, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}
