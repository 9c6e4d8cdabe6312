package testplane

import (
	"context"
	"net"
	"strconv"
	"time"
)

// Balancer starts a TCP load balancer that gives each connection to the next server that
// takes it, and adds roundTrip to every exchange. It returns a kubeconfig for it.
func (p *Plane) Balancer(ctx context.Context, roundTrip time.Duration, servers ...*Server) (string, error) {
	listener, err := p.listen(ctx)
	if err != nil {
		return "", err
	}
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				for i := range servers {
					s := servers[(turn+i)%len(servers)]
					address := net.JoinHostPort(s.IP, strconv.Itoa(s.Port))
					if server, err := new(net.Dialer).DialContext(ctx, "tcp", address); err == nil {
						go relay(server, client, roundTrip/2)
						relay(client, server, roundTrip/2)
						return
					}
				}
			}()
		}
	}()
	return p.WriteKubeconfig("https://"+listener.Addr().String(), p.token)
}

// relay delays each chunk without holding up those behind it, as a long link does.
func relay(to, from net.Conn, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 4096)
	go func() {
		defer close(chunks)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			chunks <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data); err != nil {
			_ = from.Close()
		}
	}
}
