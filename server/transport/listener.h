/* A socket that takes connections. */
#ifndef INFERD_TRANSPORT_LISTENER_H
#define INFERD_TRANSPORT_LISTENER_H

#include "engine/engine.h"

#include <sys/socket.h>

struct listener {
    int fd;   /* -1 if it is not open */
    int port; /* the one that was really taken */
    bool is_on_loopback;
};

/* `flag` names the port's setting, for messages. Close it even if this fails. */
bool listener_open(struct listener *listener, const char *host, int port, const char *flag,
                   struct error *error);

/* Shutting it resets the connections in its backlog, whose clients have already sent. */
void listener_await_empty_backlog(const struct listener *listener);

/* New clients are refused from now on, though copies of the descriptor are still open. */
void listener_shut(struct listener *listener);
void listener_close(struct listener *listener);

/* Lets large replies to a client on this machine go as fast as that reads. */
void socket_stop_pacing(int fd, const struct sockaddr *client);

#endif
