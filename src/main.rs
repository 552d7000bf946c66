#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    brig::cli::main(std::env::args_os().collect()).into()
}
