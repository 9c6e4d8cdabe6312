package words

import "testing"

func TestWords(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Count(0, "Secret"), "0 Secrets"},
		{Count(1, "copy|copies"), "1 copy"},
		{Count(2, "copy|copies"), "2 copies"},
		{List([]int{}), ""},
		{List([]int{1}), "1"},
		{List([]int{1, 2}), "1 and 2"},
		{Some([]int{1, 2, 3}, 3), "1, 2 and 3"},
		{Some([]int{1, 2, 3, 4}, 2), "1, 2 and 2 more"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
