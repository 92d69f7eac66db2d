//! Parsers for flags whose values are enums of other modules, which know nothing of flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::{admission::rules::SchemaMode, api::conversion::Version, tools::check::output::Format};

pub fn schema_mode() -> impl TypedValueParser<Value = SchemaMode> {
    one_of([("warn", SchemaMode::Warn), ("deny", SchemaMode::Deny), ("off", SchemaMode::Off)])
}

pub fn version() -> impl TypedValueParser<Value = Version> {
    one_of(Version::ALL.map(|version| (version.name(), version)))
}

pub fn format() -> impl TypedValueParser<Value = Format> {
    one_of([("text", Format::Text), ("json", Format::Json), ("github", Format::Github)])
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(move |given| {
        choices
            .iter()
            .find(|(name, _)| *name == given)
            .map(|(_, value)| *value)
            .ok_or("unknown value")
    })
}
