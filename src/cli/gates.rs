//! `--feature-gates`. Charts pass the same gates to the webhook and the controller, so each accepts
//! all of them.

use crate::api::Scope;

/// Gates that the original accepts and that mean nothing here. Most are those of Kubernetes' API
/// server library.
const WITHOUT_EFFECT: &str = "CatalogRestrictions PodPreset AllBeta \
    APIListChunking APIPriorityAndFairness APIResponseCompression AdvancedAuditing DryRun \
    DynamicAuditing RemainingItemCount RemoveSelfLink SelectorIndex ServerSideApply \
    StorageVersionHash StreamingProxyRedirects ValidateProxyRedirects WatchBookmark WinDSR WinOverlay";

/// A gate that was set, if it has an effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Identity,
    Locking,
    NamespacedBrokers,
    PlanDefaults,
    AsyncBindings,
    UpdateDashboardUrl,
    CascadingDeletion,
    AllAlpha,
}

/// One `Name=bool`.
#[derive(Clone, Copy, Debug)]
pub struct Setting(Option<Gate>, bool);

impl Setting {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self(None, false));
        }
        let (name, value) = text.split_once('=').ok_or("must be Name=true or Name=false")?;
        let gate = match name.trim() {
            "OriginatingIdentity" => Some(Gate::Identity),
            "OriginatingIdentityLocking" => Some(Gate::Locking),
            "NamespacedServiceBroker" => Some(Gate::NamespacedBrokers),
            "ServicePlanDefaults" => Some(Gate::PlanDefaults),
            "AsyncBindingOperations" => Some(Gate::AsyncBindings),
            "UpdateDashboardURL" => Some(Gate::UpdateDashboardUrl),
            "CascadingDeletion" => Some(Gate::CascadingDeletion),
            "AllAlpha" => Some(Gate::AllAlpha),
            name if WITHOUT_EFFECT.split(' ').any(|known| known == name) => None,
            _ => return Err("there is no such feature gate".into()),
        };
        Ok(Self(gate, super::go_bool(value.trim())?))
    }
}

/// The scopes in which brokers are attended to.
pub fn broker_scopes(settings: &[Setting]) -> &'static [Scope] {
    if Gate::NamespacedBrokers.is_on(settings) { &Scope::BOTH } else { &[Scope::Cluster] }
}

impl Gate {
    /// Whether the gate is on. The last setting counts, and `AllAlpha` speaks for an alpha gate
    /// that is not named itself.
    pub fn is_on(self, settings: &[Setting]) -> bool {
        let value = |gate| {
            settings.iter().rfind(|setting| setting.0 == Some(gate)).map(|setting| setting.1)
        };
        let default = matches!(self, Self::Identity | Self::Locking | Self::NamespacedBrokers);
        value(self).or(value(Self::AllAlpha).filter(|_| self != Self::Identity)).unwrap_or(default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_gate_beats_all_alpha_and_the_last_word_counts() {
        let on = |texts: &[&str]| {
            let settings: Vec<_> = texts.iter().map(|text| Setting::parse(text).unwrap()).collect();
            [Gate::Identity, Gate::Locking, Gate::NamespacedBrokers]
                .map(|gate| gate.is_on(&settings))
        };
        assert_eq!(on(&["PodPreset=false", ""]), [true; 3]);
        assert_eq!(on(&["NamespacedServiceBroker=T", "AllAlpha=false"]), [true, false, true]);
        assert_eq!(
            on(&["OriginatingIdentity=true", " OriginatingIdentity = 0"]),
            [false, true, true]
        );
    }
}
