//! The reasons in conditions and events. `svcat` and users' scripts know them by name.

/// Why a condition has its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
pub enum Reason {
    FetchedCatalog,
    ErrorFetchingCatalog,
    ErrorSyncingCatalog,
    DeletionBlockedByInstances,
    DeletedClusterServiceBrokerSuccessfully,
    DeletedSuccessfully,

    ReferencesNonexistentServiceClass,
    ReferencesNonexistentServicePlan,
    ReferencesNonexistentBroker,
    ReferencesNonexistentInstance,
    ReferencesDeletedServiceClass,
    ReferencesDeletedServicePlan,
    ErrorGettingAuthCredentials,
    ErrorFindingNamespaceForInstance,
    ErrorWithParameters,
    DuplicateExternalID,
    NotAdmitted,
    DeniedByPolicy,

    ProvisionRequestInFlight,
    Provisioning,
    ProvisionedSuccessfully,
    ProvisionCallFailed,
    ErrorCallingProvision,
    ClusterServiceBrokerReturnedFailure,

    UpdateInstanceRequestInFlight,
    UpdatingInstance,
    InstanceUpdatedSuccessfully,
    UpdateInstanceCallFailed,
    ErrorCallingUpdateInstance,
    InstanceUnusable,
    InstanceUpgraded,
    SecretsChanged,

    DeprovisionRequestInFlight,
    Deprovisioning,
    DeprovisionedSuccessfully,
    DeprovisionCallFailed,
    DeprovisionBlockedByExistingCredentials,
    ServiceBindingsDeletion,

    ErrorInstanceRefsUnresolved,
    ErrorInstanceNotReady,
    ErrorNonbindableServiceClass,
    BindingRequestInFlight,
    Binding,
    BindCallFailed,
    ServiceBindingReturnedFailure,
    FetchingBindingFailed,
    ErrorInjectingBindResult,
    InjectedBindResult,
    SecretMissing,
    SecretUpdated,
    AwaitingRotation,
    CredentialsExpiring,
    CredentialsExpired,

    Rotating,
    RotationQueued,
    CredentialsRotated,
    RotationFailed,
    BrokerCannotRotate,
    OldCredentialsKept,
    RetirementFailed,

    UnbindingRequestInFlight,
    Unbinding,
    UnboundSuccessfully,
    UnbindCallFailed,
    ErrorEjectingServiceBinding,
    ErrorAsyncOperationInProgress,

    StartingInstanceOrphanMitigation,
    ServiceBindingNeedsOrphanMitigation,
    OrphanMitigationSuccessful,
    OrphanMitigationFailed,

    ErrorPollingLastOperation,
    ErrorReconciliationRetryTimeout,
    CatalogBeingRemoved,
    InvalidOnDelete,
    DeletionPrevented,
    ConfirmingDeletion,
    Paused,

    // Only events have these.
    Abandoned,
    CredentialsRetired,
    FollowingSecrets,
    GoneAtBroker,
    NoCredentials,
    ParametersLeftOut,
    VersionNotOffered,
    PlanWithdrawn,
    TeardownGivenUp,
    ErrorProtecting,
    ErrorReconciling,
}

impl Reason {
    /// The reason as it is written.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether its event is a warning, and not a report of progress or success.
    pub fn is_warning(self) -> bool {
        use Reason::*;
        !matches!(
            self,
            FetchedCatalog
                | DeletedClusterServiceBrokerSuccessfully
                | DeletedSuccessfully
                | Provisioning
                | ProvisionedSuccessfully
                | UpdatingInstance
                | InstanceUpdatedSuccessfully
                | InstanceUpgraded
                | Deprovisioning
                | DeprovisionedSuccessfully
                | ServiceBindingsDeletion
                | Binding
                | InjectedBindResult
                | SecretUpdated
                | Rotating
                | RotationQueued
                | CredentialsRotated
                | CredentialsRetired
                | FollowingSecrets
                | ConfirmingDeletion
                | Unbinding
                | UnboundSuccessfully
                | OrphanMitigationSuccessful
        )
    }

    /// Whether it is reported as an event.
    pub fn has_event(self) -> bool {
        use Reason::*;
        !matches!(
            self,
            ProvisionRequestInFlight
                | UpdateInstanceRequestInFlight
                | DeprovisionRequestInFlight
                | BindingRequestInFlight
                | UnbindingRequestInFlight
        )
    }
}
