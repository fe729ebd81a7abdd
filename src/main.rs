/// Flows move from thread to thread, and glibc is slow to free what another thread has allocated.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pktsieve::main()
}
