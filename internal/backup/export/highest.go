package export

import "context"

// HighestRevision returns the highest revision in any of the source's histories, whether or not it can be restored.
// Clients may have seen that revision, so a restored cluster must start above it. It is 0 for one snapshot.
func (s *Source) HighestRevision(ctx context.Context) (highest int64, err error) {
	for _, l := range s.histories {
		if err := l.ListEnd(ctx, s.store); err != nil {
			return 0, err
		}
		highest = max(highest, l.End().Revision)
	}
	return highest, nil
}
