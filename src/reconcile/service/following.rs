//! An instance whose Secrets have changed since the broker got its parameters.

use super::{Draft, parameters};
use crate::{
    api::{FAILED, FollowedSecrets, InstanceSpec, OrEmpty, PARAMETERS_CHANGED, Reason},
    reconcile::pass::{Ending, Flow, Step, Wait, end},
};

/// The next step for a settled instance. The round over Secrets has it looked at.
pub fn decide(draft: &mut Draft<'_>) -> Ending {
    let spec: InstanceSpec = draft.object.spec.view();
    let has_just_called = draft.memory.attempt.is_some();
    if spec.parameters_from.is_empty() || !draft.status.is_provisioned() {
        draft.status.remove_condition(PARAMETERS_CHANGED);
    } else if !has_just_called {
        compare(draft, &spec)?;
    }
    draft.save_first()?;
    end(Step::Wait(Wait::Rest))
}

fn compare(draft: &mut Draft<'_>, spec: &InstanceSpec<'_>) -> Flow<()> {
    let follows = *spec.follow_secrets && draft.object.pause().is_none();
    let checksum = match parameters::checksum_with_present_secrets(draft, spec)? {
        Ok(Some(checksum)) => checksum,
        Err(message) if follows => {
            draft.set_condition(PARAMETERS_CHANGED, "True", Reason::ErrorWithParameters, message);
            return Ok(());
        }
        // A Secret that is not followed is not needed until the next update.
        Ok(None) | Err(_) => return Ok(()),
    };
    let followed = &draft.status.followed_secrets;
    let differs = draft.status.external_properties.parameter_checksum != &*checksum;
    // Going back to what the broker has ends the failure of the update in between.
    let is_undone = followed.is_set() && draft.status.is_true(FAILED);
    if follows && (differs || is_undone) && followed.checksum != &*checksum {
        let update_requests = OrEmpty(spec.update_requests.saturating_add(1));
        draft.status.followed_secrets =
            FollowedSecrets { checksum: checksum.into(), update_requests }.into();
        draft.report(
            Reason::FollowingSecrets,
            "a Secret in parametersFrom has changed, so an update is sent",
        );
        return draft.save();
    }
    // Admission lets an operation start only on a new generation.
    let wanted = followed.update_requests;
    let mut cure = "raise spec.updateRequests to send them, or set spec.followSecrets";
    if follows && *spec.update_requests < *wanted {
        if draft.facts.denial.is_none() {
            // The webhook raises it, so that a server-side apply finds no other manager of the field.
            return end(Step::WriteSpec(draft.object.spec.clone()));
        }
        cure = "admission denies the raise of spec.updateRequests that would send them";
    } else if *spec.follow_secrets {
        cure = if follows { "the update with them has failed" } else { "it is paused" };
    }
    if differs {
        let message =
            format!("the Secrets in parametersFrom hold other values than the broker has; {cure}");
        draft.set_condition(PARAMETERS_CHANGED, "True", Reason::SecretsChanged, message);
    } else {
        draft.status.remove_condition(PARAMETERS_CHANGED);
    }
    Ok(())
}
