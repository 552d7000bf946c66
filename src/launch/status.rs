//! Telling the status line what waits for the user. The jail can read the file, and nothing is read back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::keys::MENU_KEY;
use crate::host::files::write_atomic;
use crate::net::egress::Egress;
use crate::net::egress::blocked::Blocked;

/// A flood of refusals must not become a flood of writes.
const PAUSE: Duration = Duration::from_millis(50);

/// The end of a long name, since that says whose it is.
fn tail(target: &str) -> String {
    let start = target.char_indices().nth_back(33).map_or(0, |(at, _)| at);
    format!("{}{}", if start > 0 { "…" } else { "" }, &target[start..])
}

fn text(blocked: &[Blocked], holds_changes: bool) -> String {
    let others = if blocked.len() > 1 { format!(" +{}", blocked.len() - 1) } else { String::new() };
    let mut parts = Vec::from_iter(blocked.last().map(|last| format!("blocked {}{others}", tail(&last.target))));
    parts.extend(holds_changes.then(|| "changes held".to_owned()));
    if parts.is_empty() { String::new() } else { format!("{} | {MENU_KEY} menu", parts.join(" | ")) }
}

pub async fn keep_current(file: PathBuf, egress: Arc<Egress>, held: Option<watch::Receiver<bool>>) {
    let (mut held, mut written) = (held.unwrap_or_else(|| watch::channel(false).1), String::new());
    loop {
        let now = text(&egress.blocked.under(&egress.rules()), *held.borrow_and_update());
        if now != written && write_atomic(&file, now.as_bytes()).is_ok() {
            // Without an idmapped mount, root's jail owns the folder, and can read only its own files.
            let _ = crate::host::tree::HOST.place(&file).and_then(|place| place.inherit_owner());
            written = now;
            tokio::time::sleep(PAUSE).await;
        }
        tokio::select! {
            () = egress.blocked.changed.notified() => {}
            Ok(()) = held.changed() => {}
        }
    }
}
