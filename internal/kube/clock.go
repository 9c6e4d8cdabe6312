package kube

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// Now returns the API server's time, to the second. Ages and expiries are judged by it,
// since the user's clock may be wrong.
func (c *Clients) Now(ctx context.Context) (time.Time, error) {
	url := c.Discovery.RESTClient().Get().AbsPath("/version").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url.String(), nil)
	if err != nil {
		return time.Time{}, err
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return time.Time{}, err
	}
	defer response.Body.Close()
	now, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return time.Time{}, fmt.Errorf("reading the API server's clock: %w", err)
	}
	return now, nil
}
