#include "proxy/ingress/transparent.h"

#include "proxy/ingress/tunnel.h"
#include "proxy/net/socket.h"
#include "proxy/worker.h"

void transparent_take(struct client *client, uint16_t listener_port)
{
    struct endpoint local = socket_local_address(client->conn->fd);
    struct endpoint wanted = socket_original_destination(client->conn->fd, &local);
    bool synthetic = cidr_contains(&client->worker->settings.synthetic_range, &wanted.ip);
    /* A sandbox's own listener may stand on the very port that was dialled. */
    bool direct = !synthetic && client->identified_by != BY_LISTENER &&
                  wanted.port == listener_port && ip_eq(&wanted.ip, &local.ip);

    client->aim = AIM_PORT;
    client->port = direct ? 0 : wanted.port;
    if (synthetic && names_find(&client->sandbox->slate, &wanted.ip, &client->host)) {
        client->aim = AIM_HOST;
        client->guessable = true;
    } else if (!direct) {
        host_from_ip(&wanted.ip, &client->host);
    }
    tunnel_open(client, NULL);
}
