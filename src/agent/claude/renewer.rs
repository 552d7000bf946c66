//! Having the host's own Claude Code renew an expired login. It alone may spend the refresh token.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use hyper::StatusCode;

use crate::agent::Renewal;
use crate::host::machine::Machine;
use crate::net::http;

const RENEWAL_TIMEOUT: Duration = Duration::from_secs(45);
/// They name code to load, which may lie in a workspace.
const LOADING: [&str; 3] = ["NODE_OPTIONS", "NODE_PATH", "BUN_OPTIONS"];

pub struct Renewer {
    program: PathBuf,
    env: Vec<(String, String)>,
}

impl Renewer {
    pub fn new(Renewal { program, path }: &Renewal, machine: &Machine) -> Renewer {
        // Another credential would be used in place of the one to be renewed.
        let is_credential = |name: &str| name.starts_with("ANTHROPIC_") || name.ends_with("OAUTH_TOKEN");
        let mut env = machine.env.clone();
        env.retain(|name, _| !is_credential(name) && !LOADING.contains(&name.as_str()));
        env.insert("PATH".into(), std::env::join_paths(path).unwrap_or_default().to_string_lossy().into());
        Renewer { program: program.to_owned(), env: env.into_iter().collect() }
    }

    /// Claude Code renews its login before its first request. That request comes to a listener of
    /// ours, which refuses it, so nothing is spent.
    pub(super) async fn run(&self) -> Result<()> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let no_proxy =
            self.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("no_proxy")).map_or("", |(_, value)| value);
        let no_proxy = format!("127.0.0.1,{no_proxy}");
        let mut child = tokio::process::Command::new(&self.program)
            .args(["-p", ".", "--setting-sources=", "--strict-mcp-config", "--tools=", "--no-session-persistence"])
            .env_clear()
            .envs(self.env.iter().cloned())
            .env("ANTHROPIC_BASE_URL", format!("http://{}", listener.local_addr()?))
            .envs([("NO_PROXY", &no_proxy), ("no_proxy", &no_proxy)])
            .envs([
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
                ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
                ("CLAUDE_CODE_MAX_RETRIES", "0"),
            ])
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Never killed: between spending the old token and storing the new, that would log the host out.
            .process_group(0)
            .spawn()?;
        let refuse = http::accept(listener, |stream| {
            http::serve(stream, |_| async { http::explain(StatusCode::FORBIDDEN, "renewing only") })
        });
        tokio::select! {
            _ = tokio::time::timeout(RENEWAL_TIMEOUT, child.wait()) => Ok(()),
            () = refuse => Ok(()),
        }
    }
}

impl std::fmt::Debug for Renewer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.program.fmt(f)
    }
}
