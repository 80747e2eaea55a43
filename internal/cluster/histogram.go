package cluster

// Histogram is a copy of one of etcd's Prometheus histograms.
type Histogram struct {
	Count uint64
	Sum   float64
	// Buckets maps each upper bound to the number of samples up to that bound. It is nil if etcd gave no histogram.
	Buckets map[float64]uint64
}
