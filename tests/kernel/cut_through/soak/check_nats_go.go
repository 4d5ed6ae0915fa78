// A client of the soak. run.py says what it does.
package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

var (
	me, clients = number(os.Args[2]), number(os.Args[3])
	pattern     = must(os.ReadFile(os.Args[4]))
	checked     int
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(text string) int { return must(strconv.Atoi(text)) }

type inherited struct{}

func (inherited) Dial(_, _ string) (net.Conn, error) {
	return net.FileConn(os.NewFile(uintptr(number(os.Args[1])), "broker"))
}

func message(publisher, n int) *nats.Msg {
	at := (n*131 + publisher*977) % 4096
	size := int(pattern[at]) % 64
	if n%97 == 0 {
		size = int(pattern[at]) * 12
	}
	made := nats.NewMsg("soak." + strconv.Itoa(publisher))
	made.Data = append([]byte(fmt.Sprintf("%08d", n)), pattern[at:at+size]...)
	if n%5 == 0 {
		made.Reply = "reply." + strconv.Itoa(n)
	}
	if n%7 == 0 {
		made.Header.Set("Number", strconv.Itoa(n))
	}
	return made
}

type reader struct {
	subscription *nats.Subscription
	next         []int
	ended        int
}

func subscribe(client *nats.Conn, subject string, first int) *reader {
	made := &reader{subscription: must(client.SubscribeSync(subject))}
	check(made.subscription.SetPendingLimits(-1, -1))
	for len(made.next) < clients {
		made.next = append(made.next, first)
	}
	return made
}

func (r *reader) drain() {
	for left := must(r.subscription.QueuedMsgs()); left > 0; left-- {
		got := must(r.subscription.NextMsg(time.Minute))
		publisher := number(got.Subject[len("soak."):])
		if len(got.Data) == 0 {
			r.ended++
			continue
		}
		if r.next[publisher] < 0 {
			r.next[publisher] = number(string(got.Data[:8]))
		}
		want := message(publisher, r.next[publisher])
		if got.Subject != want.Subject || got.Reply != want.Reply ||
			!bytes.Equal(got.Data, want.Data) || len(got.Header) != len(want.Header) ||
			got.Header.Get("Number") != want.Header.Get("Number") {
			panic(fmt.Sprintf("got %+v in place of %+v", got, want))
		}
		r.next[publisher]++
		checked++
	}
}

func main() {
	client := must(nats.Connect(nats.DefaultURL, nats.SetCustomDialer(inherited{}),
		nats.NoReconnect(), nats.Timeout(time.Minute)))
	lasting := []*reader{subscribe(client, "soak.*", 0), subscribe(client, "soak.>", 0)}
	check(client.FlushTimeout(time.Minute))
	fmt.Println("ready")
	fmt.Scanln()
	published := 0
	for turn := 0; ; turn++ {
		if _, err := os.Stat(os.Args[5]); err == nil {
			break
		}
		readers := lasting
		if turn%4 == 1 {
			readers = append(readers, subscribe(client, "*.*", -1))
			readers[2].next[me] = published
		}
		for end := published + 40; published < end; published++ {
			check(client.PublishMsg(message(me, published)))
			if turn%16 != 15 {
				time.Sleep(time.Millisecond)
			}
		}
		check(client.FlushTimeout(time.Minute))
		for _, each := range readers {
			if each.drain(); each.next[me] != published {
				panic("the PONG came ahead of a message")
			}
		}
		for _, each := range readers[2:] {
			check(each.subscription.Unsubscribe())
		}
		fmt.Println("checked", checked, turn+1)
	}
	check(client.Publish("soak."+strconv.Itoa(me), nil))
	total := 0
	for _, each := range lasting {
		for each.drain(); each.ended < clients; each.drain() {
			check(client.FlushTimeout(time.Minute))
			time.Sleep(time.Millisecond)
		}
		for _, count := range each.next {
			total += count
		}
	}
	fmt.Println("done", checked, published, total)
}
