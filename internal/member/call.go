package member

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/printable"
)

const callLimit = 15 * time.Second

// errNotWherry is an answer that no server of ours gives.
var errNotWherry = errors.New("it does not answer as a wherry server that takes nodes")

// call is one request to a server's routes for nodes.
type call struct {
	through               http.RoundTripper
	method, server, route string
	bearer                *enrol.Bearer
	// request is sent as JSON, unless it is nil.
	request any
}

// send returns a refusal as the server's own Status.
func send[T any](ctx context.Context, c call) (answer T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	var body bytes.Buffer
	if c.request != nil {
		if err := json.NewEncoder(&body).Encode(c.request); err != nil {
			return answer, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, c.method, "https://"+c.server+c.route, &body)
	if err != nil {
		return answer, err
	}
	if c.bearer != nil {
		request.Header.Set("Authorization", "Bearer "+c.bearer.Text())
	}
	response, err := c.through.RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }() // it is only read
	decoder := json.NewDecoder(io.LimitReader(response.Body, enrol.LargestMessage))
	var status metav1.Status
	switch {
	case response.StatusCode == http.StatusOK && decoder.Decode(&answer) == nil:
		return answer, nil
	case response.StatusCode != http.StatusOK && decoder.Decode(&status) == nil && status.Message != "":
		status.Message = printable.Line(status.Message)
		return answer, &apierrors.StatusError{ErrStatus: status}
	}
	return answer, fmt.Errorf("%w (HTTP status %d)", errNotWherry, response.StatusCode)
}
