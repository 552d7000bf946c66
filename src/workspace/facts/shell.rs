//! What the text of a shell script would run. It is read generously, and never run.

use std::collections::BTreeMap;

use crate::workspace::secrets::words::regex;

/// The word after one of these names a file that is run.
const RUNNERS: &str = "source source_env source_env_if_exists dotenv dotenv_if_exists exec sh bash dash ksh zsh fish node \
    bun deno tsx ts-node python pypy ruby perl php lua pwsh --require --import preload yarnPath yarn-path path entry run";
/// The words after one of these name files that are checked or tested, which are ordinary sources.
const CHECKERS: &str = "--check --test pytest vitest jest mocha";
/// A command starts after these.
const PREFIXES: &str =
    "if then else elif do while until { env time sudo nice nohup command export local readonly declare";
const FOLDER_FLAGS: &str = "cd pushd -C --prefix --cwd --dir --directory root";
const PACKAGE_RUNNERS: &str = "npm pnpm yarn bun --run npm-run-all run-s run-p";
/// Stands for a value that cannot be known, and for a space within quotes.
const UNKNOWN: &str = "\u{1}";
const SPACE: &str = "\u{2}";
/// Stands for a wildcard that a loop expands, unlike one of `case`.
const EACH: &str = "\u{3}";
/// What direnv's `use` evaluates.
const USED: [(&str, &str); 4] = [
    ("flake", "flake.nix flake.lock"),
    ("nix", "shell.nix default.nix"),
    ("devenv", "devenv.nix devenv.yaml"),
    ("devbox", "devbox.json"),
];
/// Of the spellings of one command, as its variables take their values.
const MAX_SPELLINGS: usize = 32;

/// Paths start from a folder in which the script may be, and a `*` in one is a wildcard.
#[derive(Debug, Default)]
pub struct Named {
    pub folders: Vec<String>,
    /// Files that are run.
    pub scripts: Vec<String>,
    /// Other words. One counts if it is the path of a script.
    pub mentions: Vec<String>,
    /// Words that may name scripts in `package.json`.
    pub package_scripts: Vec<String>,
    /// Words that may name targets of `make`. The empty one is the default target.
    pub targets: Vec<String>,
    /// It runs `python -m`, which looks for every module in its work folder first.
    pub runs_module: bool,
    pub runs_lint_staged: bool,
    variables: BTreeMap<String, Vec<String>>,
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// As in `python` for `.venv/bin/python3.12`.
fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word).trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

/// An unknown start, as in `$ROOT/x`, is taken for one of the script's folders, and any later unknown for a wildcard.
fn path_in(word: &str) -> Option<String> {
    let mut rest = word;
    while let Some((_, after)) = rest.split_once('/').filter(|(start, _)| start.contains(UNKNOWN)) {
        rest = after;
    }
    let has_name = rest.contains(char::is_alphanumeric) && !rest.starts_with('-');
    has_name.then(|| rest.replace(UNKNOWN, "*").replace(EACH, "*").replace(SPACE, " "))
}

/// Each command substitution of a line, and then the line with those made unknown.
fn with_substitutions(line: &str) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), line.to_owned());
    while lines.len() < MAX_SPELLINGS && (line.contains("$(") || line.contains('`')) {
        let Some(found) = regex!(r"\$\([^()]*\)|`[^`]*`").and_then(|innermost| innermost.find(&line)) else { break };
        lines.push(found.as_str().trim_matches(['$', '(', ')', '`']).to_owned());
        line.replace_range(found.range(), UNKNOWN);
    }
    lines.push(line);
    lines
}

fn unquoted(line: &str) -> String {
    let (mut text, mut quote) = (String::new(), None);
    for letter in line.chars() {
        match letter {
            '"' | '\'' if quote.is_none_or(|open| open == letter) => quote = quote.xor(Some(letter)),
            '"' | '\'' => {}
            ' ' if quote.is_some() => text += SPACE,
            _ => text.push(letter),
        }
    }
    text
}

impl Named {
    pub fn by(text: &str) -> Named {
        let (mut named, text) = (Named::default(), text.replace("\\\n", " "));
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(with_substitutions) {
            for command in unquoted(&line).split([';', '&', '|']) {
                for command in named.spellings(command) {
                    named.add_variables(&command);
                    named.add_command(&command);
                    // What is quoted may be a command itself, as after `sh -c`.
                    if command.contains(SPACE) {
                        named.add_command(&command.replace(SPACE, " "));
                    }
                }
            }
        }
        for words in [&mut named.folders, &mut named.scripts, &mut named.mentions] {
            *words = Vec::from_iter(indexmap::IndexSet::<String>::from_iter(words.drain(..)));
        }
        named
    }

    /// `command` with each value that its variables have been given, or have by default.
    fn spellings(&self, command: &str) -> Vec<String> {
        let variable = command.contains('$').then(|| regex!(r"\$(?:\{(\w+)(?::?[-=]([^}$]*)|[^}]*)\}|(\w+|[@*]))"));
        let (mut spellings, mut end) = (vec![String::new()], 0);
        for found in variable.flatten().into_iter().flat_map(|variable| variable.captures_iter(command)) {
            let Some((whole, name)) = found.get(0).zip(found.get(1).or(found.get(3))) else { continue };
            let given = self.variables.get(name.as_str()).into_iter().flatten().map(String::as_str);
            let values = Vec::from_iter(given.chain(found.get(2).map(|it| it.as_str())).chain([UNKNOWN]));
            let before = &command[end..whole.start()];
            let longer = spellings.iter().flat_map(|start| values.iter().map(move |it| format!("{start}{before}{it}")));
            (spellings, end) = (longer.filter(|it| it.len() < 4096).take(MAX_SPELLINGS).collect(), whole.end());
        }
        spellings.into_iter().map(|start| start + &command[end..]).collect()
    }

    fn add_variables(&mut self, command: &str) {
        let words = Vec::from_iter(command.split_whitespace().skip_while(|word| is_among(PREFIXES, word)));
        let pairs = match &words[..] {
            ["for", name, "in", values @ ..] => {
                Vec::from_iter(values.iter().map(|value| (*name, value.replace('*', EACH))))
            }
            _ => {
                words.iter().map_while(|word| word.split_once('=')).map(|(name, value)| (name, value.into())).collect()
            }
        };
        for (name, value) in pairs.into_iter().filter(|(_, value)| *value != UNKNOWN) {
            let values = self.variables.entry(name.to_owned()).or_default();
            values.extend((values.len() < MAX_SPELLINGS).then_some(value));
        }
    }

    fn add_command(&mut self, command: &str) {
        let words = command.split([' ', '\t', '\r', ',', '[', ']', '(', ')', '!']).filter(|word| !word.is_empty());
        let words = Vec::from_iter(words.filter(|word| *word != "-"));
        let is_prefix = |word: &&&str| is_among(PREFIXES, word) || word.contains('=') || word.ends_with(':');
        let start = words.iter().take_while(is_prefix).count();
        match words.get(start).copied() {
            Some("echo" | "printf") => return,
            Some("." | UNKNOWN) => self.add_run(&words[start + 1..]),
            Some(first) if first.contains('/') && !first.contains('*') => self.scripts.extend(path_in(first)),
            Some("find") => self.add_found(&words[start + 1..]),
            Some(first) => self.add_on_path(first),
            None => {}
        }
        for (index, word) in words.iter().enumerate() {
            self.add_tasks(program(word), &words[index + 1..]);
        }
        let parts = words.iter().flat_map(|word| word.split(['=', ':'])).filter(|part| !part.is_empty());
        let parts = Vec::from_iter(parts.take_while(|part| !is_among(CHECKERS, program(part))));
        for (index, part) in parts.iter().enumerate() {
            let rest = &parts[index + 1..];
            if is_among(RUNNERS, program(part)) {
                self.add_run(rest);
                let bare = rest
                    .first()
                    .and_then(|it| path_in(it))
                    .filter(|it| *part == "node" && std::path::Path::new(it).extension().is_none());
                self.scripts
                    .extend(bare.iter().flat_map(|name| [".js", "/index.js"].map(|end| format!("{name}{end}"))));
            } else if is_among(FOLDER_FLAGS, part) {
                self.folders.extend(rest.iter().find(|it| **it != "--").and_then(|folder| path_in(folder)));
            } else if *part == "run-parts" {
                self.scripts.extend(rest.iter().filter_map(|folder| Some(path_in(folder)? + "/*")));
            }
            self.mentions.extend(path_in(part).filter(|path| path.contains(['/', '.']) && !path.contains('*')));
        }
    }

    /// A command may be in a folder that the script has put on PATH. Installed programs are ordinary files.
    fn add_on_path(&mut self, name: &str) {
        let folders = self.variables.get("PATH").into_iter().flatten().flat_map(|value| value.split(':'));
        let own = folders.filter(|folder| !folder.contains("node_modules") && !folder.contains("venv"));
        self.scripts.extend(own.filter_map(|folder| Some(format!("{}/{}", path_in(folder)?, path_in(name)?))));
    }

    /// `arguments` are those of `find`, which may run the files that it finds.
    fn add_found(&mut self, arguments: &[&str]) {
        let after = |flag: &str| arguments.iter().skip_while(|word| **word != flag).nth(1).copied();
        let is_checked = arguments.iter().any(|word| is_among(CHECKERS, program(word)));
        if after("-exec").is_some_and(|it| it == "{}" || is_among(RUNNERS, program(it))) && !is_checked {
            let pattern = format!("{}/{}", arguments[0], after("-name").unwrap_or("*"));
            self.scripts.extend(path_in(&pattern));
        }
    }

    /// `arguments` are those of an interpreter.
    fn add_run(&mut self, arguments: &[&str]) {
        let arguments = match arguments {
            [UNKNOWN, flag, ..] if flag.starts_with("-m") => &arguments[1..],
            _ => arguments,
        };
        let flags = arguments.iter().take_while(|word| word.starts_with('-')).count();
        let path = arguments.get(flags).and_then(|word| path_in(word));
        let Some(joined) = arguments[..flags].iter().find_map(|flag| flag.strip_prefix("-m")) else {
            return self.scripts.extend(path);
        };
        let Some(module) = path_in(joined).or(path).map(|name| name.replace('.', "/")) else { return };
        self.runs_module = true;
        let packages = module.match_indices('/').map(|(end, _)| format!("{}/__init__.py", &module[..end]));
        self.scripts.extend(packages.chain([".py", "/__main__.py", "/__init__.py"].map(|end| module.clone() + end)));
    }

    fn add_tasks(&mut self, program: &str, arguments: &[&str]) {
        let names = || arguments.iter().take_while(|word| **word != "--").filter_map(|word| path_in(word));
        self.runs_lint_staged |= program.starts_with("lint-staged");
        let kind = program.strip_prefix("use_").or(arguments.first().copied().filter(|_| program == "use"));
        let used = USED.iter().filter(|(name, _)| kind == Some(name)).flat_map(|(_, files)| files.split(' '));
        self.scripts.extend(used.map(String::from));
        if is_among(PACKAGE_RUNNERS, program) {
            self.package_scripts.extend(names());
            if names().any(|name| is_among("install ci i", &name)) {
                self.package_scripts.extend(["install", "prepare"].map(String::from));
            }
        } else if is_among("make gmake", program) {
            self.targets.extend(names());
            if names().next().is_none() || arguments.iter().any(|word| is_among("-C -f", word)) {
                self.targets.push(String::new());
            }
            self.scripts.extend(arguments.windows(2).filter(|it| it[0] == "-f").filter_map(|it| path_in(it[1])));
        } else if program == "just" {
            self.scripts.extend(["justfile", ".justfile", "Justfile"].map(|name| format!("./{name}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Named;

    #[test]
    fn what_is_run_is_named_however_it_is_spelled() {
        for (text, script) in [
            ("source_env tools/x\n# . old.sh", "tools/x"),
            ("if ! \"$(git rev-parse --show-toplevel)/tools/x\"; then", "tools/x"),
            ("A=1 /usr/bin/python3.12 -u `pwd`/tools/x", "tools/x"),
            ("ROOT=$(cd \"$(dirname \"$0\")\" && pwd); D=\"$ROOT/tools\"\nsh \"${D}/x\"", "tools/x"),
            ("sh ${DIR:-tools}/x", "tools/x"),
            ("out=$(node --no-warnings \\\n tools/x)", "tools/x"),
            ("bash -c 'cd a && ruby tools/x'", "tools/x"),
            ("\"$PYTHON\" \"my tools/x\"", "my tools/x"),
            ("subprocess.run(['node', 'tools/x'])", "tools/x"),
            ("preload = [\"./pre.js\"]", "./pre.js"),
            ("for f in tools/*.sh; do . \"$f\"; done", "tools/*.sh"),
            ("sh tools/$1.sh", "tools/*.sh"),
            ("python3 -m tools.x", "tools/x.py"),
        ] {
            assert!(Named::by(text).scripts.iter().any(|it| it == script), "{text}: {:?}", Named::by(text));
        }
    }

    #[test]
    fn what_is_only_checked_is_not() {
        let text = "eslint . src/a.js; find . -name '*.js'; node --test test/*.js; vitest run a.test.ts\n\
                    for f in src/*.js; do node --check $f; done; sh \"$DIR/$name\"; echo run src/a.js";
        assert_eq!(Named::by(text).scripts, [""; 0]);
    }
}
