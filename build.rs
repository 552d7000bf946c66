//! Loading a shared library costs a tenth of a short command's time. So the few kilobytes that Rust
//! needs of libgcc_s are linked into the program instead.

fn main() {
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") == "linux" && target("ENV") == "gnu" && !target("FEATURE").contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
