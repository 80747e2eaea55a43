package cluster

// UploadMarkFile is the file in a backup worker's spool directory that holds its UploadMark, in JSON.
const UploadMarkFile = "uploaded.json"

// UploadMark says how far a backup worker has come. The node's agent reads it, so that the cure of NOSPACE keeps the
// later revisions if it can.
type UploadMark struct {
	ClusterID string `json:"clusterID"`
	// Revision is the last revision in the bucket.
	Revision int64 `json:"revision"`
}
