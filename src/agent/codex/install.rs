//! Codex's native program, and the helpers that it needs around it.

use std::path::{Path, PathBuf};

use crate::host::paths::real;

/// Without it, the models that call tools from JavaScript can run no command.
const CODE_MODE_HOST: &str = "codex-code-mode-host";

/// The native program that npm's launcher would start. Starting it directly saves Node's start, and its grant.
pub fn behind_launcher(program: &Path) -> Option<PathBuf> {
    let launcher = Some(real(program)).filter(|real| real.ends_with("@openai/codex/bin/codex.js"))?;
    let package = launcher.parent()?.parent()?;
    let (system, target) =
        if cfg!(target_os = "macos") { ("darwin", "apple-darwin") } else { ("linux", "unknown-linux-musl") };
    let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let name = format!("codex-{system}-{processor}");
    let places = [package.join("node_modules/@openai").join(&name), package.with_file_name(&name), package.to_owned()];
    let native = format!("vendor/{}-{target}/bin/codex", std::env::consts::ARCH);
    places.into_iter().map(|place| place.join(&native)).find(|native| native.is_file())
}

/// The whole release around the program at the path `real`, or else the one helper beside it.
pub fn package(real: &Path) -> Option<PathBuf> {
    let release = real.ancestors().nth(2).filter(|release| release.join("codex-path").is_dir());
    release.map(Path::to_owned).or_else(|| Some(real.with_file_name(CODE_MODE_HOST)).filter(|host| host.is_file()))
}
