package backup

// Origin is what a snapshot's header says about how it was taken. A worker that starts again reads it, to learn
// whether another snapshot is needed.
type Origin struct {
	// Version is the cluster's minor version, such as 3.6.
	Version string `json:"version,omitempty"`
	// Recipients is a digest of the age recipients, if there are any.
	Recipients string `json:"recipients,omitempty"`
	// Request is the request that the snapshot answers, if there was one.
	Request string `json:"request,omitempty"`
}

// Origin returns the origin of a snapshot.
func (r *Reader) Origin() Origin { return r.head.Origin }
