//! The AppArmor profile that lets brig use user namespaces on Ubuntu, and `brig doctor --fix`.

use std::fs::{File, Permissions};
use std::io::Seek;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host::files::write_atomic_with;
use crate::host::machine::Machine;
use crate::host::text::{print, say, shell_word};

const PROFILES: &str = "/etc/apparmor.d";
/// Root runs it, so it is not looked up on a PATH.
const PARSERS: [&str; 2] = ["/usr/sbin/apparmor_parser", "/sbin/apparmor_parser"];

/// The name of the profile and of its file. Each copy of brig has its own, and the packaged one has `brig`.
pub fn name(program: &Path) -> String {
    match program.to_string_lossy().as_ref() {
        "/usr/bin/brig" => "brig".into(),
        path => format!("brig{}", path.replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
    }
}

/// The profile for the brig whose real path is `program`.
pub fn profile(program: &Path) -> Result<String> {
    let is_plain =
        |path: &&str| path.starts_with('/') && !path.contains(|c: char| c.is_control() || r#""\*?[]{}^"#.contains(c));
    let path = program.to_str().filter(is_plain).with_context(|| {
        format!("AppArmor would not read {} as a plain path; install brig in /usr/local/bin", program.display())
    })?;
    let name = name(program);
    Ok(format!(
        "# Lets brig create the user namespace of its jails. It restricts nothing.\n\
         \n\
         abi <abi/4.0>,\n\
         include <tunables/global>\n\
         \n\
         profile {name} \"{path}\" flags=(unconfined) {{\n  userns,\n\n  include if exists <local/{name}>\n}}\n"
    ))
}

fn is_restricting() -> bool {
    #[cfg(target_os = "linux")]
    return brig_sandbox::linux::apparmor_restricts();
    #[cfg(not(target_os = "linux"))]
    false
}

/// Shows the profile for this program, loads it, and keeps it for the next boot.
pub fn fix(machine: &Machine) -> Result<()> {
    if !is_restricting() {
        say("nothing to fix: AppArmor does not restrict user namespaces here. `brig doctor` names any other fault");
        return Ok(());
    }
    let program = machine.brig_program()?;
    let (text, file) = (profile(&program)?, Path::new(PROFILES).join(name(&program)));
    print(format!("# {}\n{text}", file.display()))?;
    ensure!(
        nix::unistd::geteuid().is_root(),
        "only root can install this profile. Run: sudo {} doctor --fix",
        shell_word(&program.to_string_lossy())
    );

    ensure!(Path::new(PROFILES).is_dir(), "cannot write to {PROFILES}; install the `apparmor` package");
    // Loaded before it is stored, so that a profile which the parser refuses cannot spoil the next boot.
    write_atomic_with(&file, text.as_bytes(), 0o600, |draft| {
        load(draft)?;
        anyhow::Ok(draft.set_permissions(Permissions::from_mode(0o644))?)
    })
    .with_context(|| format!("cannot install {}", file.display()))?;

    say("installed and loaded. Check it with `brig doctor`, without sudo");
    if program.ancestors().any(|part| part.metadata().is_ok_and(|meta| meta.uid() != 0 || meta.mode() & 0o022 != 0)) {
        say(format_args!(
            "users other than root can replace {}, and any program put there gets the same exception. To avoid that, install brig in /usr/local/bin",
            program.display()
        ));
    }
    Ok(())
}

fn load(mut profile: &File) -> Result<()> {
    profile.rewind()?;
    let parser = PARSERS.into_iter().find(|parser| Path::new(parser).exists());
    let parser = parser.context("there is no apparmor_parser; install the `apparmor` package")?;
    let loaded =
        Command::new(parser).args(["--replace", "--skip-cache"]).env_clear().stdin(profile.try_clone()?).output()?;
    ensure!(
        loaded.status.success(),
        "apparmor_parser refused the profile, so nothing was installed: {}",
        String::from_utf8_lossy(&loaded.stderr).trim()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_names_one_path_and_never_a_pattern() {
        let text = profile(Path::new("/home/zoë m/.cargo/bin/brig")).unwrap();
        assert!(
            text.contains(r#"profile brig-home-zo--m--cargo-bin-brig "/home/zoë m/.cargo/bin/brig" flags"#),
            "{text}"
        );
        assert_eq!(name(Path::new("/usr/bin/brig")), "brig");
        for path in ["/a/**", "/a/\" {", "/a/@{HOME}", "/a\n/b", "brig"] {
            assert!(profile(Path::new(path)).is_err(), "{path}");
        }
    }
}
