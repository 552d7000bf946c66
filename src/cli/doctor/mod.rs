//! The findings of `brig doctor`, and their two printed forms. Each kind of check is a module that
//! returns findings and changes nothing. Only [`apparmor::fix`] changes the host.

pub mod apparmor;
pub mod host;
pub mod wiring;

use serde::Serialize;

use crate::hooks::events::Agent;
use crate::hooks::settings::Scope;
use crate::host::text::inert_line;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Info,
    Warn,
    /// Makes `brig doctor` exit 1.
    Error,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub severity: Severity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// A fixed name that scripts can match.
    pub check: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub message: String,
}

impl Finding {
    pub fn new(severity: Severity, check: &'static str, message: impl Into<String>) -> Finding {
        Finding { severity, agent: None, scope: None, check, path: None, message: message.into() }
    }

    pub fn at(self, path: &std::path::Path) -> Finding {
        Finding { path: Some(path.to_string_lossy().into()), ..self }
    }
}

pub fn json(findings: &[Finding]) -> String {
    crate::host::text::inert_json(&format!("{}\n", serde_json::json!({"findings": findings}))).into_owned()
}

pub fn text(findings: &[Finding]) -> String {
    let lines = |finding: &Finding| {
        let severity = format!("{:?}", finding.severity).to_uppercase();
        let agent = finding.agent.map(|agent| format!("{}/", agent.word())).unwrap_or_default();
        let scope = finding.scope.map(|scope| format!(" [{}]", scope.word())).unwrap_or_default();
        let label = format!("{agent}{}{scope}", finding.check);
        let path = finding.path.as_ref().map(|path| format!("      {}\n", inert_line(path))).unwrap_or_default();
        format!("{severity:<5} {label:<34} {}\n{path}", inert_line(&finding.message))
    };
    findings.iter().map(lines).collect()
}
