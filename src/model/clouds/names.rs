//! Each cloud's name for a model that a config names as Anthropic's API does.

/// The models whose names on Bedrock and Vertex have a date, as Claude Code 2.1.358 spells them.
const DATES: [(&str, &str); 4] = [
    ("claude-haiku-4-5", "20251001"),
    ("claude-sonnet-4-5", "20250929"),
    ("claude-opus-4-5", "20251101"),
    ("claude-opus-4-1", "20250805"),
];
pub const HAIKU: &str = DATES[0].0;

#[derive(Debug, Clone)]
pub enum Spelling {
    /// With the prefix of its inference profiles, such as `eu`.
    Bedrock(String),
    Mantle,
    Vertex,
    Foundry,
}

#[derive(Debug, Clone)]
pub struct Names {
    pub spelling: Spelling,
    /// The user's own name for Haiku, which is brig's default model.
    pub haiku: Option<String>,
}

impl Names {
    /// An alias, or a name that is the cloud's already, stays as it is.
    pub fn of(&self, model: &str) -> String {
        if let Some(own) = self.haiku.as_ref().filter(|_| model == HAIKU) {
            return own.clone();
        }
        if !model.starts_with("claude-") || model.contains('@') {
            return model.to_owned();
        }
        // Claude Code takes a size of context after the name, as in `[1m]`.
        let (name, context) = model.split_at(model.find('[').unwrap_or(model.len()));
        let dated = name.rsplit_once('-').filter(|(_, last)| last.len() == 8 && last.parse::<u32>().is_ok());
        let own = match (&self.spelling, dated.or(DATES.into_iter().find(|(known, _)| *known == name))) {
            (Spelling::Bedrock(prefix), Some((name, date))) => format!("{prefix}.anthropic.{name}-{date}-v1:0"),
            (Spelling::Bedrock(prefix), None) if name == "claude-opus-4-6" => format!("{prefix}.anthropic.{name}-v1"),
            (Spelling::Bedrock(prefix), None) => format!("{prefix}.anthropic.{name}"),
            (Spelling::Mantle, dated) => format!("anthropic.{}", dated.map_or(name, |(name, _)| name)),
            (Spelling::Vertex, Some((name, date))) => format!("{name}@{date}"),
            (Spelling::Vertex | Spelling::Foundry, _) => name.to_owned(),
        };
        own + context
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anthropics_names_become_the_clouds_and_others_stay() {
        let bedrock = Spelling::Bedrock("eu".into());
        for (spelling, model, own) in [
            (&bedrock, "claude-sonnet-4-5[1m]", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0[1m]"),
            (&bedrock, "claude-sonnet-4-20250514", "eu.anthropic.claude-sonnet-4-20250514-v1:0"),
            (&bedrock, "claude-opus-4-6", "eu.anthropic.claude-opus-4-6-v1"),
            (&bedrock, "claude-opus-5-5", "eu.anthropic.claude-opus-5-5"),
            (&bedrock, "us.anthropic.claude-opus-5-5", "us.anthropic.claude-opus-5-5"),
            (&bedrock, "opus", "opus"),
            (&bedrock, HAIKU, "pinned"),
            (&Spelling::Mantle, "claude-haiku-4-5-20251001", "anthropic.claude-haiku-4-5"),
            (&Spelling::Vertex, "claude-opus-4-5", "claude-opus-4-5@20251101"),
            (&Spelling::Vertex, "claude-opus-4-5@20251101", "claude-opus-4-5@20251101"),
            (&Spelling::Foundry, "claude-opus-4-5", "claude-opus-4-5"),
        ] {
            assert_eq!(Names { spelling: spelling.clone(), haiku: Some("pinned".into()) }.of(model), own);
        }
    }
}
