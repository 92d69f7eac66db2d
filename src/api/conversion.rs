//! ServiceInstance between `v1beta1` and `v2alpha1`: JSON in, JSON out, with no lookup, default or
//! check.
//!
//! The versions differ only in how they spell the class and plan. Where the other spelling cannot
//! say what an object says, the fields also travel as they were, in an annotation. That is
//! believed only while it agrees with the visible fields, and no conversion passes it on. So what
//! admission judged in `v1beta1` is what every later reader gets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    API_VERSION, CONVERSION_ANNOTATION as ANNOTATION, Kind, MAX_ANNOTATIONS, SCOPES_AND_TIERS,
    Scope, Style, Tier, schema, v2alpha1,
};
use crate::syntax::{Path, Step, json::same};

const RESOLVED: &str = "resolved";

/// A version of ServiceInstance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Version {
    V1beta1,
    V2alpha1,
}

impl Version {
    /// Both versions.
    pub const ALL: [Self; 2] = [Self::V1beta1, Self::V2alpha1];

    /// The version that an `apiVersion` names.
    pub fn of(api_version: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.api_version() == api_version)
    }

    /// The version's name, without the group.
    pub fn name(self) -> &'static str {
        if self == Self::V1beta1 { "v1beta1" } else { "v2alpha1" }
    }

    /// The `apiVersion`.
    pub fn api_version(self) -> &'static str {
        if self == Self::V1beta1 { API_VERSION } else { "servicecatalog.k8s.io/v2alpha1" }
    }
}

/// The members of an object, as text, since parameters may nest too deep to parse.
type Members = BTreeMap<String, Box<RawValue>>;

#[derive(Deserialize, Serialize)]
struct Original {
    version: Version,
    fields: Members,
}

/// The instance in a version. `None` if it is no instance of a known version.
pub fn convert(object: &RawValue, to: Version) -> Option<Box<RawValue>> {
    let mut members: Members = read(object)?;
    let from = Version::of(&text(&members, "apiVersion")?)
        .filter(|_| text(&members, "kind").as_deref() == Some(Kind::INSTANCE.name()))?;
    if from == to {
        return Some(object.to_owned());
    }
    members.insert("apiVersion".into(), raw(&to.api_version()));
    let mut metadata: Members =
        members.get("metadata").and_then(|metadata| read(metadata)).unwrap_or_default();
    let mut annotations: Members =
        metadata.get("annotations").and_then(|annotations| read(annotations)).unwrap_or_default();
    let carried = text(&annotations, ANNOTATION);
    let mut annotate = annotations.remove(ANNOTATION).is_some();

    if let Some(mut spec) = members.get("spec").and_then(|spec| read::<Members>(spec)) {
        let fields: Members = spec.extract_if(.., |name, _| is_version_specific(name)).collect();
        let carried = carried.and_then(|json| serde_json::from_str::<Original>(&json).ok()).filter(
            |original| {
                original.version == to
                    && original.fields.keys().all(|name| is_version_specific(name))
                    && agree(&respell(&original.fields, from), &fields)
            },
        );
        let converted = carried.map_or_else(|| respell(&fields, to), |original| original.fields);
        if !agree(&respell(&converted, from), &fields) {
            let original = raw(&Original { version: from, fields });
            let used: usize = annotations
                .keys()
                .map(|key| key.len() + text(&annotations, key).unwrap_or_default().len())
                .sum();
            // Past the limit the API server would refuse the object, and every list that has it.
            if used + ANNOTATION.len() + original.get().len() <= MAX_ANNOTATIONS {
                annotations.insert(ANNOTATION.into(), raw(&original.get()));
                annotate = true;
            }
        }
        spec.extend(converted);
        members.insert("spec".into(), raw(&spec));
    }
    if annotate {
        metadata.remove("annotations");
        metadata
            .extend((!annotations.is_empty()).then(|| ("annotations".into(), raw(&annotations))));
        members.insert("metadata".into(), raw(&metadata));
    }
    Some(raw(&members))
}

/// The schema of a `v2alpha1` instance.
pub fn v2alpha1_schema() -> Value {
    let mut instance = schema::of_kind(Kind::INSTANCE);
    let mut own = schema::derive::<v2alpha1::Spec>();
    let spec = &mut instance["properties"]["spec"];
    spec["description"] = "The service to order.".into();
    if let (Some(fields), Some(own)) =
        (spec["properties"].as_object_mut(), own["properties"].as_object_mut())
    {
        fields.retain(|name, _| !is_version_specific(name));
        fields.append(own);
    }
    instance
}

/// Whether a field of the spec belongs to only one version.
fn is_version_specific(field: &str) -> bool {
    ["class", "plan", RESOLVED].contains(&field) || in_v2alpha1(field).is_some()
}

/// Where a field that only `v1beta1` has is in `v2alpha1`, under `spec`.
fn in_v2alpha1(field: &str) -> Option<[&'static str; 2]> {
    SCOPES_AND_TIERS.into_iter().find_map(|(scope, tier)| {
        let style =
            Style::ALL.into_iter().find(|&style| scope.selector_field(tier, style) == field);
        style
            .map(|style| [key(tier), style_key(style)])
            .or((scope.ref_field(tier) == field).then(|| [RESOLVED, key(tier)]))
    })
}

/// A `v1beta1` path as a user of `v2alpha1` knows it.
pub fn path_in_v2alpha1(path: &Path) -> Path {
    match &path.0[..] {
        [Step::Key(spec), Step::Key(field), ..]
            if spec == "spec"
                && let Some([outer, inner]) = in_v2alpha1(field) =>
        {
            Path::spec(outer).key(inner)
        }
        _ => path.clone(),
    }
}

/// As much of the fields as the other version can say.
fn respell(fields: &Members, to: Version) -> Members {
    let spelled =
        if to == Version::V2alpha1 { to_nested_fields(fields) } else { to_flat_fields(fields) };
    spelled
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), raw(value)))
        .collect()
}

fn to_nested_fields(fields: &Members) -> Value {
    let mut spec = json!({});
    let given = |scope: Scope, tier, style| {
        text(fields, scope.selector_field(tier, style)).filter(|text| !text.is_empty())
    };
    let selectors = |scope| {
        Tier::BOTH.into_iter().flat_map(move |tier| {
            Style::ALL
                .into_iter()
                .filter_map(move |style| Some((tier, style, given(scope, tier, style)?)))
        })
    };
    if let Some(scope) = Scope::BOTH.into_iter().find(|&scope| selectors(scope).next().is_some()) {
        spec["class"]["scope"] = scope_name(scope).into();
        selectors(scope)
            .for_each(|(tier, style, text)| spec[key(tier)][style_key(style)] = text.into());
    }
    let name = |scope: Scope, tier| text(&read(fields.get(scope.ref_field(tier))?)?, "name");
    let refs =
        |scope| Tier::BOTH.into_iter().filter_map(move |tier| Some((tier, name(scope, tier)?)));
    if let Some(scope) = Scope::BOTH.into_iter().find(|&scope| refs(scope).next().is_some()) {
        spec[RESOLVED]["scope"] = scope_name(scope).into();
        refs(scope).for_each(|(tier, name)| spec[RESOLVED][key(tier)] = name.into());
    }
    spec
}

fn to_flat_fields(fields: &Members) -> Value {
    let mut spec = json!({});
    let member = |outer: &str, inner: &str| text(&read(fields.get(outer)?)?, inner);
    let scope_of = |outer| {
        Scope::BOTH
            .into_iter()
            .find(|&scope| member(outer, "scope").as_deref() == Some(scope_name(scope)))
    };
    for tier in Tier::BOTH {
        for style in Style::ALL {
            if let Some((scope, text)) = scope_of("class")
                .zip(member(key(tier), style_key(style)).filter(|text| !text.is_empty()))
            {
                spec[scope.selector_field(tier, style)] = text.into();
            }
        }
        if let Some((scope, name)) = scope_of(RESOLVED).zip(member(RESOLVED, key(tier))) {
            spec[scope.ref_field(tier)] = json!({"name": name});
        }
    }
    spec
}

fn key(tier: Tier) -> &'static str {
    if tier == Tier::Class { "class" } else { "plan" }
}

fn style_key(style: Style) -> &'static str {
    ["externalName", "externalID", "name"][style as usize]
}

fn scope_name(scope: Scope) -> &'static str {
    v2alpha1::SCOPES[scope as usize]
}

fn agree(a: &Members, b: &Members) -> bool {
    a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b))
}

fn read<'j, T: Deserialize<'j>>(json: &'j RawValue) -> Option<T> {
    serde_json::from_str(json.get()).ok()
}

fn text(fields: &Members, name: &str) -> Option<String> {
    read(fields.get(name)?)
}

/// Maps of strings always serialise.
fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).unwrap_or_default()
}

/// The answer to a ConversionReview.
pub fn review(body: &[u8]) -> Vec<u8> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Review<'a> {
        api_version: Option<String>,
        #[serde(borrow)]
        request: Request<'a>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Request<'a> {
        uid: String,
        #[serde(rename = "desiredAPIVersion")]
        desired: String,
        #[serde(borrow)]
        objects: Option<Vec<&'a RawValue>>,
    }
    let Review { api_version, request } = serde_json::from_slice(body).unwrap_or_default();
    let objects = Version::of(&request.desired).and_then(|to| {
        request
            .objects
            .iter()
            .flatten()
            .map(|object| convert(object, to))
            .collect::<Option<Vec<_>>>()
    });
    let result = match objects {
        Some(_) => json!({"status": "Success"}),
        None => {
            let message =
                "expected a ConversionReview of ServiceInstances, between v1beta1 and v2alpha1";
            json!({"status": "Failure", "message": message})
        }
    };
    let response = Members::from([
        ("uid".into(), raw(&request.uid)),
        ("result".into(), raw(&result)),
        ("convertedObjects".into(), raw(&objects.unwrap_or_default())),
    ]);
    let api_version = raw(&api_version.as_deref().unwrap_or("apiextensions.k8s.io/v1"));
    format!(
        r#"{{"apiVersion":{api_version},"kind":"ConversionReview","response":{}}}"#,
        raw(&response)
    )
    .into()
}
