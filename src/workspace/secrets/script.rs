//! The commands of an `.envrc`. Those that only set up the environment stay, and so does the shape of each `if`.

use super::stand_in::PLACEHOLDER;
use super::words::is_random;

const KEYWORDS: [&str; 6] = ["if", "elif", "then", "else", "fi", "!"];
/// Their arguments are names of files, programs or variables.
const SET_UP: &str = "use,use_nix,use_flake,layout,PATH_add,PATH_rm,MANPATH_add,path_add,load_prefix,source,.,source_env,\
    source_env_if_exists,source_up,source_up_if_exists,dotenv,dotenv_if_exists,watch_file,watch_dir,strict_env,\
    unstrict_env,env_vars_required,direnv_version,nix_direnv_version,has,on_git_branch,unset,test,[,[[,command -v";

/// Whether `text` has only names, paths and variables. It has no assignment, comparison, login or other command.
pub fn has_only_names(text: &str) -> bool {
    let text = text.replace("$(pwd)", "").replace("&>", ">").replace(">&", ">");
    text.chars().all(|letter| letter.is_ascii_alphanumeric() || " \t_-+./~:#*$\"'{}[]!>".contains(letter))
        && ['"', '\''].iter().all(|quote| text.matches(*quote).count().is_multiple_of(2))
        && !["://", ":-"].iter().any(|mark| text.contains(mark))
        && !text.split_whitespace().any(is_random)
}

fn sets_up(command: &str) -> bool {
    let command = command.trim().trim_start_matches("! ");
    let is_called =
        |name: &str| command.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    SET_UP.split(',').any(is_called) && has_only_names(command)
}

/// The line that stands for one that assigns no variable, unless it can stay.
pub fn shown(line: &str, number: usize) -> Option<String> {
    let line = line.trim();
    let code = if line.starts_with('#') { "" } else { line.split(" #").next().unwrap_or_default().trim() };
    let (mut kept, mut is_whole) = (Vec::new(), code == line);
    for statement in code.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
        let words = Vec::from_iter(statement.split_whitespace());
        let (keywords, command) = words.split_at(words.iter().take_while(|word| KEYWORDS.contains(word)).count());
        let command = command.join(" ");
        if command.is_empty() || command.split("&&").flat_map(|part| part.split("||")).all(sets_up) {
            kept.push(words.join(" "));
        } else {
            // A branch needs a command, so a comment will not do.
            let is_condition = keywords.iter().any(|word| word.ends_with("if"));
            kept.push([keywords, &[if is_condition { "false" } else { ":" }]].concat().join(" "));
            is_whole = false;
        }
    }
    // What follows a `;` in a hidden command may be quoted text.
    if !is_whole && !kept.iter().any(|statement| KEYWORDS.iter().any(|word| statement.split(' ').next() == Some(word)))
    {
        kept.truncate(1);
    }
    (!is_whole).then(|| format!("{} # {PLACEHOLDER} {number}\n", kept.join("; ")).trim_start().to_owned())
}

#[cfg(test)]
mod tests {
    use super::super::Secret::{Environment, Script};
    use super::super::stand_in::{make, restore};

    const SET_UP: &str = "use nix\nuse flake .#dev\nlayout python3\nif has nvm && [ -f .nvmrc ]; then\n  PATH_add bin\n\
                          else\n  dotenv_if_exists\nfi\nexport PATH=\"$PWD/bin:$PATH\"\n";

    #[test]
    fn what_sets_up_the_environment_stays() {
        assert_eq!(make(Script, SET_UP.as_bytes()), None);
        assert!(!String::from_utf8(make(Environment, b"use canary\n").unwrap()).unwrap().contains("canary"));
    }

    #[test]
    fn any_other_command_is_hidden_and_the_script_still_parses() {
        let real = format!(
            "{SET_UP}if [ \"$A\" = canary ]; then\n  login canary\nelif login canary\nthen export K=canary\nfi # canary\n\
             use nix # canary\nuse nix && login canary\nuse nix & login canary\nlogin \\\n  use canary\nuse vault canaryA1b2C3d4E5f6\n\
             if has a; then K=canary; fi\nexport K=canary\nsource <(login canary)\nlogin 'a; use canary; b'\n"
        );
        let stand_in = String::from_utf8(make(Script, real.as_bytes()).unwrap()).unwrap();
        assert!(stand_in.contains(SET_UP) && !stand_in.contains("canary"), "{stand_in}");
        assert!(std::process::Command::new("sh").args(["-nc", &stand_in]).status().unwrap().success(), "{stand_in}");
        assert_eq!(restore(Script, real.as_bytes(), stand_in.as_bytes()).unwrap(), real.as_bytes());
    }
}
