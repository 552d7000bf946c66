//! An interactive shell on a real terminal, driven and read through a tmux server of the test's own.

use super::{Run, World, brig_binary};

pub struct Terminal<'a>(&'a World);

impl<'a> Terminal<'a> {
    /// A bash with job control, 100 columns by 30 rows, in which `brig` is the binary under test.
    pub fn open(world: &'a World) -> Terminal<'a> {
        let rc = world.write("~/.testrc", format!("PS1='host$ '\nalias brig=\"'{}'\"\n", brig_binary().display()));
        let terminal = Terminal(world);
        terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "30", "bash", "--noprofile", "--rcfile", &rc]);
        terminal.wait_for("host$");
        terminal
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        self.0
            .command("tmux")
            .args(["-f", "/dev/null", "-S"])
            .arg(self.0.root.join("tmux"))
            .args(args)
            .ran()
            .ok()
            .stdout
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    /// A key by tmux's name for it, such as `C-c`.
    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub fn type_text(&self, text: &str) {
        self.tmux(&["send-keys", "-l", "--", text]);
    }

    pub fn enter(&self, line: &str) {
        self.type_text(line);
        self.press("Enter");
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let start = std::time::Instant::now();
        loop {
            let screen = self.screen();
            if screen.contains(text) {
                return screen;
            }
            assert!(start.elapsed().as_secs() < 45, "{text:?} never showed:\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(40));
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.0.command("tmux").arg("-S").arg(self.0.root.join("tmux")).arg("kill-server").output();
    }
}
