package main

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

const timeout = 30 * time.Second

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func connect(settings map[string]string) (*nats.Conn, error) {
	options := []nats.Option{
		nats.Token(settings["token"]),
		nats.UserInfo(settings["user"], settings["password"]),
		nats.Timeout(timeout),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(50 * time.Millisecond),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			fmt.Println("error", err)
		}),
		nats.DiscoveredServersHandler(func(*nats.Conn) { fmt.Println("discovered") }),
		nats.ReconnectHandler(func(client *nats.Conn) {
			_, port, _ := strings.Cut(client.ConnectedAddr(), ":")
			fmt.Println("reconnected", port)
		}),
	}
	if file, given := settings["seed_file"]; given {
		option, err := nats.NkeyOptionFromSeed(file)
		check(err)
		options = append(options, option)
	}
	if file, given := settings["ca_file"]; given {
		certificate := nats.ClientCert(settings["cert_file"], settings["key_file"])
		options = append(options, nats.RootCAs(file), certificate)
	}
	return nats.Connect(settings["url"], options...)
}

func show(message *nats.Msg) {
	trace := message.Header.Get("Trace")
	if trace == "" {
		trace = "-"
	}
	fmt.Printf("msg %s x%x %s\n", message.Subject, message.Data, trace)
}

func answer(message *nats.Msg) {
	check(message.Respond(append([]byte("re:"), message.Data...)))
}

func payload(word string) []byte {
	data, err := hex.DecodeString(word[1:])
	check(err)
	return data
}

func obey(client *nats.Conn, verb, subject, argument, trace string) (err error) {
	switch verb {
	case "sub":
		_, err = client.QueueSubscribe(subject, argument, show)
	case "serve":
		_, err = client.Subscribe(subject, answer)
	case "pub":
		message := nats.NewMsg(subject)
		message.Data = payload(argument)
		if trace != "" {
			message.Header.Set("Trace", trace)
		}
		err = client.PublishMsg(message)
	case "request":
		reply, failure := client.Request(subject, payload(argument), timeout)
		if failure == nats.ErrNoResponders {
			fmt.Println("reply no-responders")
		} else if failure != nil {
			fmt.Println("reply", failure)
		} else {
			fmt.Printf("reply x%x\n", reply.Data)
		}
	}
	return err
}

func main() {
	settings := map[string]string{}
	for _, argument := range os.Args[1:] {
		name, value, _ := strings.Cut(argument, "=")
		settings[name] = value
	}
	client, err := connect(settings)
	if err != nil {
		fmt.Println("login", err)
		return
	}
	fmt.Println("login ok")
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 4<<20)
	for lines.Scan() {
		words := append(strings.Fields(lines.Text()), "", "")
		check(obey(client, words[0], words[1], words[2], words[3]))
		check(client.FlushTimeout(timeout))
		fmt.Println("done")
	}
}
