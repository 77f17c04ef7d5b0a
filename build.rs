//! Generates the Perfetto messages, with no `protoc` to install.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schemas/perfetto.proto");
    Ok(prost_build::Config::new().compile_fds(protox::compile(["perfetto.proto"], ["schemas"])?)?)
}
