package apiservers

import "k8s.io/client-go/rest"

// Only returns a survey whose address leads to one server and no other, even through a load
// balancer. Such an address lasts only as long as the server's connection.
func (s Survey) Only(server Server) Survey {
	if !server.link.direct && len(s.Servers) > 1 {
		server.link = &link{
			address: &rest.Config{Host: server.link.address.Host, Transport: server.link.clients.HTTP.Transport},
		}
	}
	return Survey{Servers: []Server{server}}
}
