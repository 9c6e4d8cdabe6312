package kube

import (
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/json"
)

// decodePage takes an answer that is cut short, or is no list, for an error. It calls ahead as soon as it
// knows that another page follows.
func decodePage[Item any](
	body io.Reader, itemsKey string, each func(Item) error, ahead func(next string),
) (next string, err error) {
	decoder := json.NewDecoderCaseSensitivePreserveInts(body)
	if _, err := decoder.Token(); err != nil {
		return "", err
	}
	var metadata metav1.ListMeta
	isList := false
	for decoder.More() {
		key, err := decoder.Token()
		switch {
		case err != nil:
		case key == itemsKey:
			isList = true
			err = decodeItems(decoder, each)
		case key == "metadata":
			err = decoder.Decode(&metadata)
			if metadata.Continue != "" {
				ahead(metadata.Continue)
			}
		default:
			err = decoder.Decode(new(any))
		}
		if err != nil {
			return "", err
		}
	}
	if _, err := decoder.Token(); err != nil {
		return "", fmt.Errorf("the answer was cut short: %w", err)
	}
	if !isList {
		return "", errors.New("the answer is not a list")
	}
	return metadata.Continue, nil
}

func decodeItems[Item any](decoder json.Decoder, each func(Item) error) error {
	if opening, err := decoder.Token(); err != nil || opening == nil { // An empty list may be null.
		return err
	}
	for decoder.More() {
		var item Item
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		if err := each(item); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
