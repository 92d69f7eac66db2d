use std::process::ExitCode;

fn main() -> ExitCode {
    service_catalog::cli::main()
}
