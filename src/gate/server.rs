//! The launcher's side of the gate: it speaks MCP, judges each call and records it.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::trail::Trail;
use super::{Call, Command, Gate, MESSAGE_LIMIT, Order, result, tool_result};
use crate::host::json::text;
use crate::host::text::clip;
use crate::store::audit::{Audit, Denial, Entry, Verdict};

/// The most of an intent, or of one argument, that is recorded.
const RECORD_LIMIT: usize = 2000;
/// Runners served at a time. Claude Code starts one.
const RUNNER_LIMIT: usize = 4;

pub struct GateServer {
    gate: Arc<Gate>,
    token: Option<String>,
    session: String,
    audit: Arc<Audit>,
    trail: Option<Trail>,
    runners: tokio::sync::Semaphore,
}

impl GateServer {
    pub fn start(gate: Arc<Gate>, token: Option<String>, session: String, audit: Arc<Audit>) -> Arc<GateServer> {
        let (trail, runners) = (gate.trail_url.clone().map(Trail::start), tokio::sync::Semaphore::new(RUNNER_LIMIT));
        Arc::new(GateServer { gate, token, session, audit, trail, runners })
    }

    /// Serves one runner, whose first line is the token.
    pub async fn serve(self: Arc<Self>, stream: TcpStream) {
        let Ok(_slot) = self.runners.try_acquire() else { return };
        let (mut stream, mut line, mut is_known) = (BufReader::new(stream), Vec::new(), false);
        while (&mut stream).take(MESSAGE_LIMIT).read_until(b'\n', &mut line).await.is_ok() && line.pop() == Some(b'\n')
        {
            if is_known {
                let order = serde_json::from_slice(&line).map_or(Order::Nothing, |message| self.answer(&message));
                if stream.write_all(format!("{}\n", json!(order)).as_bytes()).await.is_err() {
                    return;
                }
            } else if self.token.as_ref().is_some_and(|token| token.as_bytes() != line) {
                return;
            }
            is_known = true;
            line.clear();
        }
    }

    pub async fn drain(&self) {
        if let Some(trail) = &self.trail {
            trail.drain().await;
        }
    }

    fn answer(&self, message: &Value) -> Order {
        let (id, parameters) = (&message["id"], &message["params"]);
        Order::Reply(match text(&message["method"]) {
            _ if id.is_null() => return Order::Nothing,
            "tools/call" => return self.call(id, parameters),
            "initialize" => {
                let server = json!({"name": "brig-gate", "version": env!("CARGO_PKG_VERSION")});
                result(
                    id,
                    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}),
                )
            }
            "tools/list" => result(id, json!({"tools": self.gate.registry.listing()})),
            "ping" => result(id, json!({})),
            _ => json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "the gate has only tools"}}),
        })
    }

    /// The command for a call and its reminder, or why it is refused.
    fn judge(&self, call: &mut Call<'_>) -> Result<(Command, Option<String>), String> {
        let tool = self.gate.registry.get(call.tool).ok_or("the gate has no such tool")?;
        if let Some(reason) = &tool.refuse {
            return Err(reason.clone());
        }
        if call.intent.trim().is_empty() {
            return Err("every call must state its `intent`".into());
        }
        tool.complete(&mut call.arguments);
        let reminder = self.gate.memory.judge(call, &self.gate.workspace)?;
        Ok((tool.command(&call.arguments)?, reminder))
    }

    fn call(&self, id: &Value, parameters: &Value) -> Order {
        let mut arguments = parameters["arguments"].as_object().cloned().unwrap_or_default();
        let intent = arguments.shift_remove("intent").unwrap_or_default();
        let mut call = Call { tool: text(&parameters["name"]), intent: text(&intent), arguments };
        let judged = self.judge(&mut call);
        let (verdict, reason) = match &judged {
            Ok((_, None)) => (Verdict::Allowed, None),
            Ok((_, reminder)) => (Verdict::Reminded, reminder.clone()),
            Err(reason) => (Verdict::Refused, Some(reason.clone())),
        };

        let shorten = |(name, value): (String, Value)| {
            let whole = super::registry::as_text(&value);
            let value = if whole.len() > RECORD_LIMIT { clip(&whole, RECORD_LIMIT).into() } else { value };
            (clip(&name, 100).into_owned(), value)
        };
        let (tool, intent) = (clip(call.tool, 100).into_owned(), clip(call.intent, RECORD_LIMIT).into_owned());
        if let (Verdict::Refused, Some(reason)) = (verdict, reason.clone()) {
            self.audit.deny(Denial { kind: "call", target: format!("the gate's {tool}"), reason, allow_with: None });
        }
        let session = self.session.clone();
        if let Some(trail) = &self.trail {
            trail.post(
                json!({"session": session, "tool": tool, "intent": intent, "verdict": verdict, "reason": reason}),
            );
        }
        let arguments = call.arguments.into_iter().take(32).map(shorten).collect();
        let recorded = self.audit.try_log(Entry::Gate { session, tool, intent, arguments, verdict, reason });
        match recorded.map_err(|error| format!("the call could not be recorded: {error}")).and(judged) {
            Ok((command, reminder)) => Order::Run { id: id.clone(), command, reminder },
            Err(reason) => Order::Reply(tool_result(id, &format!("Refused: {reason}"), true)),
        }
    }
}
