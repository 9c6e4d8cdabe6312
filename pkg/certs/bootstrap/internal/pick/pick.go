// Package pick chooses elements of a slice.
package pick

// First returns the first element, or the zero value if there is none.
func First[T any](all []T) (first T) {
	if len(all) > 0 {
		return all[0]
	}
	return first
}

// Where returns the elements to keep, in a new slice.
func Where[T any](all []T, keep func(T) bool) (kept []T) {
	for _, element := range all {
		if keep(element) {
			kept = append(kept, element)
		}
	}
	return kept
}
