package problem

import (
	"encoding/json"
	"testing"
)

func TestAdviceEndsWithItsQuotedCommand(t *testing.T) {
	for want, advice := range map[string]Advice{
		"wait":                                   Sayf("wait"),
		"kubectl secrets rotate":                 {Command: Plugin("rotate")},
		"see: kubectl secrets help recovery":     Advise("see", Help("recovery")),
		"save it: kubectl get '$(x)' > 'a b'":    Advise("save it", Kubectl("get", "$(x)").To("a b")),
		"age -d f | kubectl create -f - && sync": {Command: Shell("age", "-d", "f").Pipe(Kubectl("create", "-f", "-")).And(Shell("sync"))},
	} {
		if got := advice.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAimReachesEveryCommandOfAResult(t *testing.T) {
	type inner struct{ Fix Advice }
	shared := Advise("do", Kubectl("get").Pipe(Shell("less")))
	result := struct {
		inner
		List   []Advice
		Map    map[string]inner
		Any    any
		Next   *Command
		Absent Advice `json:",omitzero"`
	}{inner{shared}, []Advice{shared}, map[string]inner{"a": {shared}}, inner{shared}, new(shared.Command), Advice{}}
	Aim(func(call Call) Call {
		call.Args, call.Withheld = []string{"get", "--context=b"}, []string{"--token"}
		return call
	}).All(&result)
	const line = `kubectl get --context=b | less # and the same --token"`
	want := `{"Fix":"do: ` + line + `,"List":["do: ` + line + `],"Map":{"a":{"Fix":"do: ` + line + `}},` +
		`"Any":{"Fix":"do: ` + line + `},"Next":"` + line + `}`
	if got, err := json.Marshal(result); err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
	if got := shared.String(); got != "do: kubectl get | less" {
		t.Errorf("the original became %q", got)
	}
}
