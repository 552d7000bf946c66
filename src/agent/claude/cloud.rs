//! Claude Code on Bedrock, Mantle, Vertex or Foundry: which one the user chose, and the variables on each side of the broker.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hyper::header::HeaderMap;
use serde_json::{Value, json};

use super::login::AUTH_TOKEN;
use super::{command, managed, users_folder};
use crate::agent::LoginFacts;
use crate::config::Config;
use crate::config::yaml::read_text;
use crate::host::machine::Machine;
use crate::host::text::shown;
use crate::model::clouds::{
    Cloud, Credential, Endpoints, HAIKU, Names, Source, Spelling, aws, azure, google, is_label,
};
use crate::model::messages::cloud::OnCloud;
use crate::model::program::check_own;
use crate::model::{Dialect, Login, Secret, Upstream, base_url};

const UNBROKERED: [&str; 2] = ["CLAUDE_CODE_USE_ANTHROPIC_AWS", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"];
const FOUNDRY_KEY: &str = "ANTHROPIC_FOUNDRY_API_KEY";
const FOUNDRY_TOKEN: &str = "ANTHROPIC_FOUNDRY_AUTH_TOKEN";
const FOUNDRY_RESOURCE: &str = "ANTHROPIC_FOUNDRY_RESOURCE";
const VERTEX_PROJECT: &str = "ANTHROPIC_VERTEX_PROJECT_ID";
const VERTEX_REGION: &str = "CLOUD_ML_REGION";
const VERTEX_MODEL_REGIONS: &str = "VERTEX_REGION_CLAUDE_";
const REGION_PREFIX: &str = "ANTHROPIC_BEDROCK_REGION_PREFIX";
const CREDENTIAL_EXPORT: &str = "awsCredentialExport";
/// How the names start of the variables that are taken from the settings.
const OF_CLOUDS: [&str; 9] =
    ["ANTHROPIC_", "CLAUDE_CODE_", "AWS_", "AZURE_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_", "VERTEX_"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Provider {
    Bedrock,
    Foundry,
    Mantle,
    Vertex,
}

/// The user's choice of a cloud.
#[derive(Clone)]
pub struct Chosen {
    provider: Provider,
    /// Mantle serves some models beside Bedrock.
    has_mantle: bool,
    /// With the variables of the settings in place.
    machine: Machine,
    /// The settings that have a say, and their files. A later one wins.
    settings: Vec<(PathBuf, Value)>,
}

impl Provider {
    /// In the order in which Claude Code prefers them.
    const ALL: [Provider; 4] = [Provider::Bedrock, Provider::Foundry, Provider::Mantle, Provider::Vertex];

    fn word(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    fn switch(self) -> String {
        format!("CLAUDE_CODE_USE_{}", self.word())
    }

    fn skips_login(self) -> String {
        format!("CLAUDE_CODE_SKIP_{}_AUTH", self.word())
    }

    fn base_url(self) -> String {
        format!("ANTHROPIC_{}{}_BASE_URL", if self == Provider::Mantle { "BEDROCK_" } else { "" }, self.word())
    }
}

/// Whether a variable chooses a cloud, or says where it is or who the user is there.
pub fn is_brokered(name: &str) -> bool {
    let others =
        [FOUNDRY_KEY, FOUNDRY_TOKEN, FOUNDRY_RESOURCE, aws::BEARER_TOKEN, google::CREDENTIALS, azure::CLIENT_SECRET];
    Provider::ALL.iter().any(|it| [it.switch(), it.skips_login(), it.base_url()].iter().any(|own| own == name))
        || [&UNBROKERED[..], &others, &aws::KEY_VARIABLES].concat().contains(&name)
}

fn is_on(value: &str) -> bool {
    !matches!(&*value.to_lowercase(), "" | "0" | "false" | "no" | "off" | "null")
}

/// The user's settings and the administrator's. One that cannot be read must not pass for having no cloud.
fn read_settings(machine: &Machine) -> Result<Vec<(PathBuf, Value)>> {
    let read = |file: PathBuf| {
        let text = read_text(&file).ok().filter(|text| {
            ["CLAUDE_CODE_USE_", "\"env\"", ":bedrock:", CREDENTIAL_EXPORT].iter().any(|it| text.contains(it))
        })?;
        let settings = super::user::parse(&file, &text);
        (settings.is_ok() || text.contains("CLAUDE_CODE_USE_")).then(|| Ok((file, settings?)))
    };
    [users_folder(machine).join("settings.json"), managed::settings_file()].into_iter().filter_map(read).collect()
}

impl Chosen {
    /// `None` if the user chose no cloud. Someone who chose one must not find that their code went to another.
    pub fn on(host: &Machine) -> Result<Option<Chosen>> {
        let (settings, mut machine) = (read_settings(host)?, host.clone());
        for (name, value) in settings.iter().filter_map(|(_, settings)| settings["env"].as_object()).flatten() {
            if OF_CLOUDS.iter().any(|start| name.starts_with(start)) || command::goes_with_gateway(name) {
                machine.env.insert(name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            }
        }
        // The settings win, as in Claude Code. But a 0 in the shell turns a cloud off for one launch.
        let is_set = |name: &str| machine.var(name).is_some_and(is_on) && host.var(name).is_none_or(is_on);
        if let Some(name) = UNBROKERED.into_iter().find(|name| is_set(name)) {
            let file = settings.iter().rfind(|(_, settings)| settings["env"].get(name).is_some());
            let place = file.map(|(file, _)| format!(" in {}", shown(file))).unwrap_or_default();
            bail!(
                "{name} is set{place}, and brig can broker only Bedrock, Mantle, Vertex and Foundry. To use another login, set {name}=0"
            );
        }
        let Some(provider) = Provider::ALL.into_iter().find(|provider| is_set(&provider.switch())) else {
            return Ok(None);
        };
        let has_mantle = provider == Provider::Bedrock && is_set(&Provider::Mantle.switch());
        Ok(Some(Chosen { provider, has_mantle, machine, settings }))
    }

    pub fn switch(&self) -> String {
        self.provider.switch()
    }

    pub fn login_files(&self) -> Vec<PathBuf> {
        let mut files = match self.provider {
            Provider::Bedrock | Provider::Mantle => aws::login_files(&self.machine),
            Provider::Vertex => google::login_files(&self.machine),
            Provider::Foundry => azure::login_files(&self.machine),
        };
        // They may hold keys.
        files.push(users_folder(&self.machine).join("settings.json"));
        files
    }

    fn label(&self, variable: &str) -> Result<Option<String>> {
        let value = self.machine.var(variable);
        ensure!(value.is_none_or(is_label), "{variable} may hold only letters, digits and `-`; fix it");
        Ok(value.map(str::to_owned))
    }

    fn gateway(&self, provider: Provider) -> Result<Option<String>> {
        let (name, url) = (provider.base_url(), self.machine.var(&provider.base_url()));
        ensure!(
            url.is_none_or(|url| base_url(url).is_some()),
            "{name} is not an http:// or https:// URL; fix it or unset it"
        );
        Ok(url.map(str::to_owned))
    }

    pub fn names(&self) -> Names {
        let var = |name: &str| self.machine.var(name);
        let spelling = match self.provider {
            Provider::Bedrock => {
                let region = aws::region(&self.machine);
                let own = ["us-gov", "us", "eu"].into_iter().find(|start| region.starts_with(&format!("{start}-")));
                Spelling::Bedrock(var(REGION_PREFIX).or(own).unwrap_or("global").to_owned())
            }
            Provider::Mantle => Spelling::Mantle,
            Provider::Vertex => Spelling::Vertex,
            Provider::Foundry => Spelling::Foundry,
        };
        let haiku = var("ANTHROPIC_DEFAULT_HAIKU_MODEL").or(var("ANTHROPIC_SMALL_FAST_MODEL"));
        Names { spelling, haiku: haiku.map(str::to_owned) }
    }

    fn small_model(&self) -> String {
        self.names().of(HAIKU)
    }

    fn bedrock(&self) -> Result<aws::Bedrock> {
        let region = aws::region(&self.machine);
        ensure!(is_label(&region), "`{region}` is not one of AWS's regions; set AWS_REGION to one, such as us-east-1");
        Ok(aws::Bedrock {
            region,
            elsewhere: self.label("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION")?.map(|region| (self.small_model(), region)),
            gateway: self.gateway(Provider::Bedrock)?,
            mantle_gateway: self.gateway(Provider::Mantle)?,
            accounts: Vec::new(),
        })
    }

    /// The accounts of the ARNs that the user has given as models, in variables, settings or the config.
    fn accounts(&self, config: &Config) -> Vec<String> {
        let variables = self
            .machine
            .env
            .iter()
            .filter(|(name, _)| name.starts_with("ANTHROPIC_") || name.starts_with("CLAUDE_CODE_"));
        let mut texts = Vec::from_iter(variables.map(|(_, value)| value.clone()));
        texts.extend(
            self.settings
                .iter()
                .map(|(_, it)| json!([it["model"], it["modelOverrides"], it["availableModels"]]).to_string()),
        );
        let judges = Vec::from_iter(config.checks.iter().map(|check| &check.model));
        texts.push(json!([config.model, config.user.oracle_model, judges, config.sdk]).to_string());
        texts.iter().flat_map(|text| aws::accounts_in(text)).collect()
    }

    fn vertex(&self) -> Result<google::Vertex> {
        let project = self.machine.var(VERTEX_PROJECT).map(str::to_owned).or_else(|| google::project(&self.machine));
        // An old project's id starts with its domain and a colon.
        let project = project.filter(|project| project.split(['.', ':']).all(is_label));
        let of_models = self.machine.env.keys().filter(|name| name.starts_with(VERTEX_MODEL_REGIONS));
        Ok(google::Vertex {
            project: project.with_context(|| format!("Vertex needs the id of a project; set {VERTEX_PROJECT}"))?,
            region: self.label(VERTEX_REGION)?.unwrap_or("us-east5".into()),
            other_regions: of_models.filter_map(|name| self.label(name).transpose()).collect::<Result<_>>()?,
            elsewhere: self.label("VERTEX_REGION_CLAUDE_HAIKU_4_5")?.map(|region| (self.small_model(), region)),
            gateway: self.gateway(Provider::Vertex)?,
        })
    }

    fn foundry(&self) -> Result<azure::Foundry> {
        let of_resource = self.label(FOUNDRY_RESOURCE)?.map(|resource| azure::Foundry::of_resource(&resource));
        let foundry = self.gateway(Provider::Foundry)?.map(|base| azure::Foundry { base }).or(of_resource);
        foundry.with_context(|| format!("Foundry needs the name of a resource; set {FOUNDRY_RESOURCE}"))
    }

    /// With the base URL that most requests go to.
    fn endpoints(&self, config: &Config) -> Result<(String, Box<dyn Endpoints>)> {
        Ok(match self.provider {
            Provider::Bedrock => {
                let bedrock = aws::Bedrock { accounts: self.accounts(config), ..self.bedrock()? };
                (bedrock.base("bedrock-runtime", &bedrock.region), Box::new(bedrock))
            }
            Provider::Mantle => self.bedrock().map(|it| (it.mantle_base(), Box::new(it) as _))?,
            Provider::Vertex => self.vertex().map(|it| (it.base(&it.region), Box::new(it) as _))?,
            Provider::Foundry => self.foundry().map(|it| (it.base.clone(), Box::new(it) as _))?,
        })
    }

    fn skips_login(&self) -> bool {
        self.machine.var(&self.provider.skips_login()).is_some_and(is_on)
    }

    fn source(&self) -> Result<Source> {
        let machine = &self.machine;
        self.settings.iter().try_for_each(|(file, _)| check_own(machine, file))?;
        let given = |name: &str, kind: fn(Secret) -> Credential| Some(Secret::new(machine.var(name)?, name).map(kind));
        let own = match self.provider {
            Provider::Bedrock | Provider::Mantle => given(aws::BEARER_TOKEN, Credential::Bearer),
            Provider::Foundry => given(FOUNDRY_TOKEN, Credential::Bearer).or(given(FOUNDRY_KEY, Credential::ApiKey)),
            Provider::Vertex => None,
        };
        let for_gateway = || given(AUTH_TOKEN, Credential::Bearer).unwrap_or(Ok(Credential::None));
        if let Some(credential) = own.or(self.skips_login().then(for_gateway)) {
            return credential.map(Source::Given);
        }
        let export = self.settings.iter().rev().find_map(|(_, settings)| settings[CREDENTIAL_EXPORT].as_str());
        match (self.provider, export) {
            (Provider::Bedrock | Provider::Mantle, Some(line)) => aws::from_command(machine, CREDENTIAL_EXPORT, line),
            (Provider::Bedrock | Provider::Mantle, None) => aws::login(machine),
            (Provider::Vertex, _) => google::login(machine),
            (Provider::Foundry, _) => azure::login(machine)?.with_context(|| {
                format!(
                    "no login for Foundry. Set {FOUNDRY_KEY} or {}, or install `az` and run `az login`",
                    azure::CLIENT_SECRET
                )
            }),
        }
    }

    /// These decide what is billed, so they come from the user and never from the jail.
    fn headers(&self) -> Result<HeaderMap> {
        let own = match self.provider {
            Provider::Bedrock => {
                self.label("ANTHROPIC_BEDROCK_SERVICE_TIER")?.map(|tier| ("x-amzn-bedrock-service-tier", tier))
            }
            Provider::Vertex if !self.skips_login() => {
                google::quota_project(&self.machine).map(|project| ("x-goog-user-project", project))
            }
            _ => None,
        };
        let mut headers = super::login::custom_headers(&self.machine)?;
        if let Some((name, value)) = own {
            headers.insert(name, value.parse().with_context(|| format!("`{value}` cannot go in {name}; fix it"))?);
        }
        Ok(headers)
    }

    pub fn login(self, config: &Config) -> Result<(LoginFacts, Upstream)> {
        let (base, endpoints) = self.endpoints(config)?;
        let (url, target) = base_url(&base).context("the cloud's region or resource makes no host's name; fix it")?;
        // A missing login is an error now, and not at the first request.
        self.source()?;
        let (kind, dialects): (_, &[&dyn Dialect]) = match self.provider {
            // The oracle asks in the first, and a name without a region's prefix is Mantle's.
            Provider::Bedrock if self.has_mantle && self.small_model().starts_with("anthropic.") => {
                ("Bedrock login", &[&OnCloud::Plain, &OnCloud::Bedrock])
            }
            Provider::Bedrock if self.has_mantle => ("Bedrock login", &[&OnCloud::Bedrock, &OnCloud::Plain]),
            Provider::Bedrock => ("Bedrock login", &[&OnCloud::Bedrock]),
            Provider::Mantle => ("Mantle login", &[&OnCloud::Plain]),
            Provider::Vertex => ("Vertex login", &[&OnCloud::Vertex]),
            Provider::Foundry => ("Foundry login", &[&OnCloud::Plain]),
        };
        let (headers, small_model) = (self.headers()?, Some(self.small_model()));
        let login = Login::Cloud(Arc::new(Cloud::new(endpoints, self.names(), move || self.source())));
        let upstream = Upstream { dialects, url, target, login, headers, answers_by_name: false };
        Ok((LoginFacts { kind, address: upstream.address(), small_model, ..LoginFacts::default() }, upstream))
    }

    /// The variables with which Claude Code takes the broker at `address` for the cloud.
    pub fn jail_variables(&self, address: &str, placeholder: &str) -> Result<Vec<(String, String)>> {
        let comes_along = |name: &str| {
            command::goes_with_gateway(name) || name == REGION_PREFIX || name.starts_with(VERTEX_MODEL_REGIONS)
        };
        let mut variables = Vec::from_iter(self.machine.env.clone().into_iter().filter(|(name, _)| comes_along(name)));
        let mut set = |name: &str, value: &str| variables.push((name.to_owned(), value.to_owned()));
        for provider in self.has_mantle.then_some(Provider::Mantle).into_iter().chain([self.provider]) {
            set(&provider.switch(), "1");
            set(&provider.base_url(), &format!("http://{address}"));
        }
        match self.provider {
            // With its login skipped instead, it would list the inference profiles without the placeholder.
            Provider::Bedrock | Provider::Mantle => {
                set(aws::BEARER_TOKEN, placeholder);
                set("AWS_REGION", &self.bedrock()?.region);
            }
            Provider::Vertex => {
                let google::Vertex { project, region, .. } = self.vertex()?;
                set(&self.provider.skips_login(), "1");
                set(AUTH_TOKEN, placeholder);
                set(VERTEX_PROJECT, &project);
                set(VERTEX_REGION, &region);
            }
            // Without a jail it would inherit the other two.
            Provider::Foundry => {
                [(FOUNDRY_KEY, placeholder), (FOUNDRY_TOKEN, ""), (FOUNDRY_RESOURCE, "")]
                    .into_iter()
                    .for_each(|(name, value)| set(name, value));
            }
        }
        Ok(variables)
    }
}
