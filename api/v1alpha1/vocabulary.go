package v1alpha1

// Conditions that describe the cluster. Ready, Reconciling and Stalled, which describe
// the plan, are those of github.com/fluxcd/pkg/apis/meta.
const (
	AvailableCondition      = "Available"
	FaultTolerantCondition  = "FaultTolerant"
	RevisionStableCondition = "RevisionStable"
	BootstrappedCondition   = "Bootstrapped"
	BackedUpCondition       = "BackedUp"
)

// ReplaceAnnotation is the annotation of a plan that adds member IDs to spec.replacement.members. The IDs are
// hexadecimal, and separated by commas.
const ReplaceAnnotation = "etcdplan.dev/replace"

// SnapshotRequestAnnotation is the annotation of a plan that asks for a snapshot now. Each new value is a new
// request, which status.backup.lastRequest answers.
const SnapshotRequestAnnotation = "etcdplan.dev/snapshot-request"

// BackupsLabel must be "true" on a ServiceAccount that a plan names, so that a plan cannot borrow any other.
const BackupsLabel = "etcdplan.dev/backups"

// Reasons of conditions, gates and events. docs/reference/reasons.md says what to do about each.
const (
	ReasonReconciled  = "Reconciled"
	ReasonProgressing = "Progressing"
	ReasonSuspended   = "Suspended"

	ReasonWaitingForHosts     = "WaitingForHosts"
	ReasonAgentUnavailable    = "AgentUnavailable"
	ReasonHostError           = "HostError"
	ReasonCertificateExpired  = "CertificateExpired"
	ReasonWaitingForCA        = "WaitingForCA"
	ReasonAccessDenied        = "AccessDenied"
	ReasonQuorumAtRisk        = "QuorumAtRisk"
	ReasonQuorumLost          = "QuorumLost"
	ReasonRevisionUnstable    = "RevisionUnstable"
	ReasonMemberLagging       = "MemberLagging"
	ReasonDataDiverged        = "DataDiverged"
	ReasonEndpointsInUse      = "EndpointsInUse"
	ReasonUnsupportedVersion  = "UnsupportedVersion"
	ReasonDowngradeNotAllowed = "DowngradeNotAllowed"
	ReasonImageUnavailable    = "ImageUnavailable"
	ReasonInvalidFlags        = "InvalidFlags"
	ReasonAlarmActive         = "AlarmActive"
	ReasonSnapshotFailed      = "SnapshotFailed"
	ReasonOutsideWindow       = "OutsideWindow"

	ReasonInvalidPlan      = "InvalidPlan"
	ReasonRolledBack       = "RolledBack"
	ReasonHalted           = "Halted"
	ReasonForeignCluster   = "ForeignCluster"
	ReasonRevisionWentBack = "RevisionWentBack"
	ReasonRecovered        = "Recovered"
	ReasonSnapshotOutdated = "SnapshotOutdated"
	ReasonJoinFailed       = "JoinFailed"
	ReasonUnplannedMember  = "UnplannedMember"

	ReasonRecoveryRefused = "RecoveryRefused"
	ReasonRecoveryIgnored = "RecoveryIgnored"
	ReasonClusterReplaced = "ClusterReplaced"

	ReasonBootstrapUnavailable = "BootstrapUnavailable"
	ReasonSecretUnavailable    = "SecretUnavailable"
	ReasonNameTaken            = "NameTaken"

	ReasonQuorumHeld     = "QuorumHeld"
	ReasonSpareVote      = "SpareVote"
	ReasonNoSpareVote    = "NoSpareVote"
	ReasonRevisionStable = "RevisionStable"
	ReasonBootstrapped   = "Bootstrapped"
	ReasonBootstrapping  = "Bootstrapping"
	ReasonStopped        = "Stopped"

	ReasonBackupCurrent       = "BackupCurrent"
	ReasonBackupOnMembersOnly = "BackupOnMembersOnly"
	ReasonBackupFailed        = "BackupFailed"
	ReasonBackupStale         = "BackupStale"
	ReasonRestoreTestFailed   = "RestoreTestFailed"
	ReasonBackupsOff          = "BackupsOff"

	ReasonMemberFailed    = "MemberFailed"
	ReasonStepCancelled   = "StepCancelled"
	ReasonJournalRebuilt  = "JournalRebuilt"
	ReasonPlanDeleted     = "PlanDeleted"
	ReasonQuotaNearlyFull = "QuotaNearlyFull"
	ReasonNoSpaceCured    = "NoSpaceCured"
	ReasonNotDefragmented = "NotDefragmented"
	ReasonQuotaRaised     = "QuotaRaised"

	ReasonCrashLooping        = "CrashLooping"
	ReasonDataSetAside        = "DataSetAside"
	ReasonDrainIncomplete     = "DrainIncomplete"
	ReasonLegacyReappeared    = "LegacyReappeared"
	ReasonCertificateExpiring = "CertificateExpiring"
	ReasonPreviousCATrusted   = "PreviousCATrusted"
	ReasonOutdatedCA          = "OutdatedCA"
	ReasonKubeadmMismatch     = "KubeadmMismatch"
	ReasonNotReplaced         = "NotReplaced"
	ReasonUnguarded           = "Unguarded"
	ReasonCannotFence         = "CannotFence"
	ReasonSharedNode          = "SharedNode"
	ReasonVolumeNotExpanded   = "VolumeNotExpanded"
)

// Gate names a safety check that must pass before a step begins.
type Gate string

// The gates.
const (
	GateHosts     Gate = "Hosts"
	GateQuorum    Gate = "Quorum"
	GateRevision  Gate = "Revision"
	GateSync      Gate = "Sync"
	GateEndpoints Gate = "Endpoints"
	GateVersion   Gate = "Version"
	GateImage     Gate = "Image"
	GateAlarms    Gate = "Alarms"
	GateSnapshot  Gate = "Snapshot"
	GateWindow    Gate = "Window"
)

// Action is what a step does. It is also the reason of the step's Event.
type Action string

// The actions.
const (
	ActionCreateCluster    Action = "CreateCluster"
	ActionAdopt            Action = "Adopt"
	ActionAddLearner       Action = "AddLearner"
	ActionPromote          Action = "Promote"
	ActionMoveLeader       Action = "MoveLeader"
	ActionRemoveMember     Action = "RemoveMember"
	ActionRestart          Action = "Restart"
	ActionStopMember       Action = "StopMember"
	ActionSnapshot         Action = "Snapshot"
	ActionEnableDowngrade  Action = "EnableDowngrade"
	ActionCancelDowngrade  Action = "CancelDowngrade"
	ActionDisarmAlarm      Action = "DisarmAlarm"
	ActionRestartAPIServer Action = "RestartAPIServer"
	ActionDrain            Action = "Drain"
	ActionCompact          Action = "Compact"
	ActionDefragment       Action = "Defragment"
	ActionRecover          Action = "Recover"
	ActionRotateCA         Action = "RotateCA"
)

// Phase is the kind of work in progress.
type Phase string

// The phases.
const (
	PhasePending       Phase = "Pending"
	PhaseBootstrapping Phase = "Bootstrapping"
	PhaseScaling       Phase = "Scaling"
	PhaseUpgrading     Phase = "Upgrading"
	PhaseReconfiguring Phase = "Reconfiguring"
	PhaseReplacing     Phase = "Replacing"
	PhaseRollingBack   Phase = "RollingBack"
	PhaseRecovering    Phase = "Recovering"
	PhaseDefragmenting Phase = "Defragmenting"
	PhaseSteady        Phase = "Steady"
	PhaseReleased      Phase = "Released"
	PhaseStopped       Phase = "Stopped"
)
