//! Which files a wrapper script runs, as far as its text tells. Nothing is run to find out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::host::paths::real;
use crate::workspace::words::regex;

/// They come before the program in a command.
const PREFIXES: [&str; 7] = ["exec", "env", "command", "nice", "nohup", "then", "else"];
/// Stands for what only running the script would tell.
const UNKNOWN: &str = "\0";
const MAX_NESTING: usize = 4;
const MAX_VALUE: usize = 4096;

#[derive(Debug, Default, PartialEq)]
pub struct Wrapper {
    /// The programs to which it hands over, by `exec` or with its own arguments.
    pub programs: Vec<PathBuf>,
    /// The paths that it gives them.
    pub arguments: Vec<PathBuf>,
    /// What it runs or sources on the way. These are as likely to fetch a secret as to be a tool.
    pub helpers: Vec<PathBuf>,
}

struct Shell {
    variables: HashMap<String, String>,
    /// Empty until a `cd`.
    folder: PathBuf,
}

/// What `$(command)` prints, for the commands with which scripts find their own folder.
fn output_of(command: &str) -> Option<PathBuf> {
    let words = shlex::split(command)?;
    let path = words.iter().map(Path::new).find(|word| word.is_absolute())?;
    match words.first()?.as_str() {
        "dirname" => path.parent().map(Path::to_owned),
        "readlink" | "realpath" | "cd" => Some(real(path)),
        _ => None,
    }
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

impl Shell {
    fn expand(&self, line: &str) -> Option<String> {
        let variable = regex!(r"\$(\w+)|\$\{(\w+)(?:\[0\])?(%/\*)?(?::?-([^{}$]*))?\}")?;
        let mut line = variable
            .replace_all(line, |found: &regex_lite::Captures<'_>| {
                let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
                let value = self.variables.get(name).map(String::as_str).or(found.get(4).map(|it| it.as_str()));
                let value = value.unwrap_or(UNKNOWN);
                value.rsplit_once('/').filter(|_| found.get(3).is_some()).map_or(value, |(start, _)| start).to_owned()
            })
            .into_owned();
        let innermost = regex!(r"\$\(([^()]*)\)|`([^`]*)`")?;
        for _ in 0..MAX_NESTING {
            let printed = |found: &regex_lite::Captures<'_>| {
                let output = found.get(1).or(found.get(2)).and_then(|command| output_of(command.as_str()));
                output.map_or(UNKNOWN.into(), |path| path.display().to_string())
            };
            line = innermost.replace_all(&line, printed).into_owned();
        }
        Some(line)
    }

    fn path(&self, word: &str) -> Option<PathBuf> {
        let path = match word.strip_prefix("~/") {
            Some(below) => Path::new(self.variables.get("HOME")?).join(below),
            None => self.folder.join(word),
        };
        Some(path).filter(|path| path.is_absolute() && word.contains('/') && !word.contains(UNKNOWN))
    }

    fn read_command(&mut self, words: &[String], wrapper: &mut Wrapper) {
        let is_prefix = |word: &&String| {
            PREFIXES.contains(&word.as_str())
                || *word == "export"
                || word.starts_with('-')
                || assignment(word).is_some()
        };
        let (before, command) = words.split_at(words.iter().take_while(is_prefix).count());
        let hands_over = before.iter().any(|word| word == "exec")
            || command.iter().any(|word| ["$@", "${@}", "$*"].contains(&word.as_str()));
        match command {
            [] => {
                for (name, value) in before.iter().filter_map(|word| assignment(word)) {
                    self.variables.insert(name.into(), if value.len() > MAX_VALUE { UNKNOWN } else { value }.into());
                }
            }
            [cd, folder, ..] if cd == "cd" => self.folder = self.path(folder).unwrap_or_default(),
            [source, file, ..] if source == "." || source == "source" => wrapper.helpers.extend(self.path(file)),
            [program, arguments @ ..] if hands_over => {
                wrapper.programs.extend(self.path(program));
                wrapper.arguments.extend(arguments.iter().filter_map(|word| self.path(word)));
            }
            [program, ..] => wrapper.helpers.extend(self.path(program)),
        }
    }
}

impl Wrapper {
    /// `text` is that of the shell script at `script`.
    pub fn parse(text: &str, script: &Path, home: &Path) -> Wrapper {
        let known = [("0", script), ("BASH_SOURCE", script), ("HOME", home)];
        let variables = known.map(|(name, path)| (name.to_owned(), path.display().to_string())).into();
        let (mut shell, mut wrapper) = (Shell { variables, folder: PathBuf::new() }, Wrapper::default());
        for line in text.replace("\\\n", " ").lines().filter(|line| !line.trim_start().starts_with('#')) {
            let line = if line.contains(['$', '`']) { shell.expand(line).unwrap_or_default() } else { line.into() };
            for words in line.split([';', '&', '|']).filter_map(shlex::split) {
                shell.read_command(&words, &mut wrapper);
            }
        }
        wrapper
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Wrapper {
        Wrapper::parse(text, "/nowhere/bin/tool".as_ref(), "/nowhere".as_ref())
    }

    #[test]
    fn the_program_is_found_however_it_is_spelled() {
        for text in [
            "exec /nowhere/app/run",
            "~/app/run \"$@\"",
            "A=b exec env -i C=/d \"${HOME}/app/run\" \\\n --flag \"$@\" # /other",
            "export TOP=$HOME/app\nif true; then exec \"$TOP\"/run; fi",
            "exec \"$(dirname \"$(dirname \"$0\")\")/app/run\"",
            "here=`dirname ${0%/*}`\nexec $here/app/run",
            "cd /nowhere/app && ./run $*",
            "exec ${APP:-/nowhere/app}/run",
        ] {
            assert_eq!(parse(text).programs, [Path::new("/nowhere/app/run")], "{text}");
        }
    }

    #[test]
    fn nothing_else_is_taken_for_the_program() {
        let wrapper = parse(
            "# exec /a\n. ~/keys \"$@\"\nKEY=$(/b)\n/login\nexec $UNSET/c\nexec $(/d)/e\nexec ./f\nexec java -jar /g \"$@\"",
        );
        let helpers = vec!["/nowhere/keys".into(), "/login".into()];
        assert_eq!(wrapper, Wrapper { programs: Vec::new(), arguments: vec!["/g".into()], helpers });
    }
}
