//! The next thing to do about an object that is not ready.

use crate::{
    api::{Concept, Condition, Reason, Status, StoredObject},
    reconcile::cache::health::{self, Concern, State},
};

const NOT_TAKEN_UP: &str =
    "the controller has not taken it up; check that it runs and is not halted";
const DESCRIBE: &str = "read its events with kubectl describe";

pub fn next_step(
    concept: Concept,
    object: &StoredObject,
    state: State,
    condition: &Condition<'_>,
) -> Option<&'static str> {
    let reason = condition.reason.parse().ok();
    let status: Status = object.status.view();
    Some(match (state, concept) {
        _ if object.is_being_restored() => {
            "a restore or an undelete has not finished it; run that again"
        }
        (State::Ready, _) => return None,
        (State::Deleting, _) if !object.has_finalizer() => {
            "the catalog is done with it; see who owns its remaining finalizers"
        }
        (State::Deleting, _) if health::is_given_up(object) => {
            "annotate it with servicecatalog.k8s.io/on-delete=retry, or =abandon to leave it at the broker"
        }
        (State::Deleting, _) if condition.reason.is_empty() => {
            "unless the deletion was meant, take it back with the command undelete before a controller runs"
        }
        _ if condition.message.contains("upgrade first: ") => {
            "run kubectl catalog upgrade on the instance, which sets its spec.maintenanceVersion"
        }
        (State::Failed, Concept::Instance) if status.is_provisioned() => {
            "only an update has failed; correct its spec, or put it back as it was"
        }
        (State::Failed, Concept::Instance) => "correct its spec, or run kubectl catalog retry",
        (State::Failed, Concept::Binding) => "run kubectl catalog retry, or replace it",
        (State::Failed, _) => for_reason(Reason::ErrorFetchingCatalog),
        _ if status.is_mitigating() && reason != Some(Reason::Paused) => {
            "the broker is being asked to clean up after a failed request; take its answer to its owner"
        }
        _ if status.operation().is_some() && condition.status == "True" => DESCRIBE,
        _ if condition.reason.is_empty() || condition.status == "True" => NOT_TAKEN_UP,
        _ => reason.map_or(DESCRIBE, for_reason),
    })
}

pub fn for_concern(concern: Concern) -> &'static str {
    match concern {
        Concern::Expired | Concern::Expiring => {
            "run kubectl catalog rotate, and set spec.rotation so that this happens by itself"
        }
        Concern::RotationFailing => {
            "the credentials in the Secret still work; remove the cause that the message names"
        }
        Concern::SecretOutdated => {
            "the Secret is as it was before the last edit; do as the message says"
        }
        Concern::ParametersChanged => {
            "run kubectl catalog update to send the broker what the Secrets hold"
        }
    }
}

fn for_reason(reason: Reason) -> &'static str {
    use Reason::*;
    match reason {
        ErrorFetchingCatalog => "check the broker's URL, login and certificate, and that it runs",
        ErrorSyncingCatalog => "have the broker's owner correct the entries that are named",
        DeletionBlockedByInstances => {
            "take the deletion back with the command undelete or, if it was meant, delete its instances"
        }
        ReferencesNonexistentServiceClass | ReferencesNonexistentServicePlan => {
            "correct the name in its spec; kubectl catalog marketplace lists what there is"
        }
        ReferencesDeletedServiceClass | ReferencesDeletedServicePlan | DeniedByPolicy => {
            "choose another plan, or ask the platform team"
        }
        ReferencesNonexistentBroker => "register the broker again",
        ErrorGettingAuthCredentials => "create or correct the broker's Secret",
        ErrorFindingNamespaceForInstance => "let the controller's account get namespaces",
        ErrorWithParameters => "correct its parameters, or the Secret that holds them",
        DuplicateExternalID => {
            "run service-catalog audit to find the other object, and delete one; the other keeps the service"
        }
        Paused => {
            "check its spec, then remove the annotation servicecatalog.k8s.io/paused that the message names, as kubectl catalog retry --unpause does"
        }
        ConfirmingDeletion => "wait; one more DELETE follows once the request timeout has passed",
        NotAdmitted => {
            "see \"Objects were written while the chart was uninstalled\" in docs/troubleshooting.md"
        }
        ReferencesNonexistentInstance => "create its instance, or delete the binding",
        ErrorInstanceRefsUnresolved | ErrorInstanceNotReady | ErrorAsyncOperationInProgress => {
            "see to its instance first"
        }
        ErrorInjectingBindResult | ErrorEjectingServiceBinding => {
            "remove the cause that the message names; spec.secretTransforms can be corrected"
        }
        SecretMissing => "restore the Secret, or run kubectl catalog rotate for new credentials",
        DeprovisionBlockedByExistingCredentials => {
            "take the deletion back with the command undelete or, if it was meant, delete its bindings"
        }
        ServiceBindingsDeletion => "see to its bindings first",
        DeletionPrevented => {
            "take the deletion back with the command undelete or, if it was meant, remove the label"
        }
        CatalogBeingRemoved => "see \"A CRD was deleted\" in docs/troubleshooting.md",
        InvalidOnDelete => "correct or remove the annotation servicecatalog.k8s.io/on-delete",
        ProvisionRequestInFlight
        | UpdateInstanceRequestInFlight
        | DeprovisionRequestInFlight
        | BindingRequestInFlight
        | UnbindingRequestInFlight => "check that the controller runs, and that the broker answers",
        Provisioning | UpdatingInstance | Deprovisioning | Binding | Unbinding => {
            "the broker is still working on it; ask its owner why it takes so long"
        }
        DeprovisionCallFailed | UnbindCallFailed => {
            "it is retried; repair the broker, or annotate it with servicecatalog.k8s.io/on-delete=abandon"
        }
        ProvisionCallFailed
        | ErrorCallingProvision
        | UpdateInstanceCallFailed
        | ErrorCallingUpdateInstance
        | BindCallFailed
        | FetchingBindingFailed
        | ErrorPollingLastOperation
        | StartingInstanceOrphanMitigation
        | ServiceBindingNeedsOrphanMitigation
        | OrphanMitigationSuccessful
        | OrphanMitigationFailed => "it is retried; take the broker's answer to its owner",
        _ => DESCRIBE,
    }
}
