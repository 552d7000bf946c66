//! Posting each call's record to `trail_url`, in order, and never making a call wait for it.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;

/// Records that wait for a slow listener. Later ones are dropped; the audit log has them all.
const QUEUE: usize = 1024;
const POST_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// `None` in the queue stands for nothing: once it has been taken, all before it have been posted.
pub struct Trail(mpsc::Sender<Option<Value>>);

impl Trail {
    pub fn start(url: String) -> Trail {
        let (sender, mut records) = mpsc::channel::<Option<Value>>(QUEUE);
        tokio::spawn(async move {
            let Ok(client) = crate::net::client_builder(url.starts_with("https")).timeout(POST_TIMEOUT).build() else {
                return;
            };
            while let Some(record) = records.recv().await {
                let Some(record) = record else { continue };
                let _ =
                    client.post(&url).header("content-type", "application/json").body(record.to_string()).send().await;
            }
        });
        Trail(sender)
    }

    pub fn post(&self, record: Value) {
        let _ = self.0.try_send(Some(record));
    }

    /// Gives the last records a moment to arrive.
    pub async fn drain(&self) {
        let _ = self.0.try_send(None);
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.0.reserve_many(QUEUE)).await;
    }
}
