//! Linking for a quick start. Loading is most of a short command's time, and hooks run on every tool call.

use std::env::var;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/hot-functions.txt");
    // These arguments are for the default linkers, and a user may have chosen another.
    let flags = var("CARGO_ENCODED_RUSTFLAGS")?;
    let is_default = var("RUSTC_LINKER").is_err() && !flags.contains("link") && !flags.contains("crt-static");
    if !is_default || !var("TARGET")?.ends_with("-linux-gnu") || var("PROFILE")? != "release" {
        return Ok(());
    }

    // The little that Rust needs of libgcc_s comes along, which spares loading that library.
    println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-lgcc_eh,--pop-state");

    // Functions that run at every start lie together, so fewer pages are mapped. A name ends in a hash, which other
    // versions of the compiler or a crate change. Without it, it fits every instance of a generic, so that comes second.
    let hot = std::fs::read_to_string("src/hot-functions.txt")?;
    let exact = hot.lines().filter(|line| !line.starts_with('#')).map(str::to_owned);
    let loose = hot.lines().filter_map(|name| Some(format!("{}17h*", name.rsplit_once("17h")?.0)));
    let sections = String::from_iter(exact.chain(loose).map(|name| format!("*(.text.{name} .text.unlikely.{name})\n")));
    let script = format!("{}/hot.ld", var("OUT_DIR")?);
    std::fs::write(&script, format!("SECTIONS {{ .text.hot : {{\n{sections}}} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{script}");
    Ok(())
}
