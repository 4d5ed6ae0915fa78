/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Hands the UDP packets for ADDRESS and PORT to the AF_XDP socket of the queue that they came on. */
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>

#define FRAGMENT_BITS 0x3FFF

BPF_XSKMAP(sockets, QUEUES);

int subduct_relay(struct xdp_md *packet)
{
	struct ethhdr *ethernet = (void *)(long)packet->data;
	struct iphdr *ip = (void *)(ethernet + 1);
	struct udphdr *udp = (void *)(ip + 1);

	if ((void *)(udp + 1) > (void *)(long)packet->data_end)
		return XDP_PASS;
	if (ethernet->h_proto != bpf_htons(ETH_P_IP) || ip->ihl != sizeof(*ip) / 4)
		return XDP_PASS;
	if (ip->protocol != IPPROTO_UDP || ip->frag_off & bpf_htons(FRAGMENT_BITS))
		return XDP_PASS;
	if (ip->daddr != bpf_htonl(ADDRESS) || udp->dest != bpf_htons(PORT))
		return XDP_PASS;
	return sockets.redirect_map(packet->rx_queue_index, XDP_PASS);
}
