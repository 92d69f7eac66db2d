//! The five operations at a broker, and the reasons at each stage of one.

use super::Reason;

/// A value of `status.currentOperation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum Operation {
    Provision,
    Update,
    Deprovision,
    Bind,
    Unbind,
}

/// The reason in `Ready` at each stage of an operation.
pub struct Reasons {
    pub started: Reason,
    pub accepted: Reason,
    pub done: Reason,
    pub failed: Reason,
    pub unanswered: Reason,
    /// The reason in `Failed` when the broker refuses.
    pub refused: Reason,
}

impl Operation {
    /// The operation as it is written.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The operation in a sentence.
    pub fn word(self) -> String {
        self.name().to_lowercase()
    }

    pub fn creates(self) -> bool {
        matches!(self, Self::Provision | Self::Bind)
    }

    pub fn tears_down(self) -> bool {
        matches!(self, Self::Deprovision | Self::Unbind)
    }

    pub fn reasons(self) -> Reasons {
        use Reason::*;
        match self {
            Self::Provision => Reasons {
                started: ProvisionRequestInFlight,
                accepted: Provisioning,
                done: ProvisionedSuccessfully,
                failed: ProvisionCallFailed,
                unanswered: ErrorCallingProvision,
                refused: ClusterServiceBrokerReturnedFailure,
            },
            Self::Update => Reasons {
                started: UpdateInstanceRequestInFlight,
                accepted: UpdatingInstance,
                done: InstanceUpdatedSuccessfully,
                failed: UpdateInstanceCallFailed,
                unanswered: ErrorCallingUpdateInstance,
                refused: UpdateInstanceCallFailed,
            },
            Self::Deprovision => Reasons {
                started: DeprovisionRequestInFlight,
                accepted: Deprovisioning,
                done: DeprovisionedSuccessfully,
                failed: DeprovisionCallFailed,
                unanswered: DeprovisionCallFailed,
                refused: DeprovisionCallFailed,
            },
            Self::Bind => Reasons {
                started: BindingRequestInFlight,
                accepted: Binding,
                done: InjectedBindResult,
                failed: BindCallFailed,
                unanswered: BindCallFailed,
                refused: ServiceBindingReturnedFailure,
            },
            Self::Unbind => Reasons {
                started: UnbindingRequestInFlight,
                accepted: Unbinding,
                done: UnboundSuccessfully,
                failed: UnbindCallFailed,
                unanswered: UnbindCallFailed,
                refused: UnbindCallFailed,
            },
        }
    }
}
