"""A stand-in for `gcloud`, with its cloud in the folder $STAND_IN_CLOUD.

It takes only flags that the generally available commands define (read from version 528 of the SDK), though
not all of them. Each worker is a home folder, in which `ssh` really runs its command.
"""

import fcntl
import json
import os
import signal
import sys

EVERYWHERE = {"project=", "format=", "quiet"}
CREATE = {"zone=", "accelerator-type=", "spot", "labels=", "network=", "subnetwork=", "service-account="}
CONNECT = {"zone=", "worker=", "internal-ip"}
# Per command: its flags (with `=` if they take a value), the required ones, and its number of positionals.
COMMANDS = {
    "compute tpus tpu-vm create": (CREATE | {"version=", "preemptible"}, {"version"}, 1),
    "compute tpus tpu-vm describe": ({"zone="}, set(), 1),
    "compute tpus tpu-vm delete": ({"zone="}, set(), 1),
    "compute tpus tpu-vm list": ({"zone="}, set(), 0),
    "compute tpus tpu-vm ssh": (CONNECT | {"command="}, {"command"}, 1),
    "compute tpus tpu-vm scp": (CONNECT | {"recurse", "compress"}, set(), 2),
    "compute tpus queued-resources create": (
        CREATE | {"runtime-version=", "node-id="},
        {"runtime-version", "node-id", "accelerator-type"},
        1,
    ),
    "compute tpus queued-resources describe": ({"zone="}, set(), 1),
    "compute tpus queued-resources delete": ({"zone=", "force"}, set(), 1),
    "compute tpus queued-resources list": ({"zone="}, set(), 0),
    "storage buckets describe": (set(), set(), 1),
    "auth application-default print-access-token": (set(), set(), 0),
}
HOSTS = {"v4-8": 1, "v4-16": 2, "v5litepod-8": 1, "v5p-8": 1, "v6e-8": 1}


class Refusal(Exception):
    pass


def parse(words):
    command = next((name for name in COMMANDS if words[: len(name.split())] == name.split()), None)
    if command is None:
        raise Refusal(f"Invalid choice: {words}")
    known, required, count = COMMANDS[command]
    flags, positionals = {}, []
    for word in words[len(command.split()) :]:
        name, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("-"):
            positionals.append(word)
        elif name + equals in known | EVERYWHERE:
            flags[name] = value
        else:
            raise Refusal(f"unrecognized arguments: {word}")
    missing = (required | ({"zone"} if "zone=" in known else set())) - set(flags)
    if missing or len(positionals) != count:
        raise Refusal(f"{count} positionals and {sorted(missing)} must be specified")
    return command, flags, positionals


class Cloud:
    def __init__(self, folder):
        self.folder = str(folder)

    def read(self):
        with open(f"{self.folder}/cloud.json") as file:
            return json.load(file)

    def write(self, world):
        with open(f"{self.folder}/cloud.json", "w") as file:
            json.dump(world, file)

    def home(self, name, worker=0):
        return f"{self.folder}/homes/{name}/{worker}"

    def boot(self, world, name, node):
        hosts = HOSTS[node["acceleratorType"]]
        networks = len(node.get("networkConfigs", [None]))
        endpoints = [{"ipAddress": f"192.0.2.{number}"} for number in range(hosts * networks)]
        world["tpu-vm"][name] = {
            **node,
            "name": f"nodes/{name}",
            "state": "READY",
            "networkEndpoints": endpoints,
        }
        for worker in range(hosts):
            os.makedirs(self.home(name, worker))

    def cut_power(self, name, worker):
        """Kill a worker's training without notice. While its lock is held, the pid is still its own."""
        root = f"{self.home(name, worker)}/.mtl_jax"
        if not os.path.exists(f"{root}/state/pid"):
            return
        with open(f"{root}/lock") as lock, open(f"{root}/state/pid") as pid:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                try:
                    os.killpg(os.getpgid(int(pid.read())), signal.SIGKILL)
                except ProcessLookupError:
                    return
                fcntl.flock(lock, fcntl.LOCK_SH)

    def destroy(self, world, name):
        import shutil

        if node := world["tpu-vm"].pop(name, None):
            for worker in range(HOSTS[node["acceleratorType"]]):
                self.cut_power(name, worker)
            shutil.rmtree(f"{self.folder}/homes/{name}")

    def serve(self, words):
        with open(f"{self.folder}/calls.jsonl", "a") as file:
            print(json.dumps(words), file=file)
        command, flags, positionals = parse(words)
        world = self.read()
        group, verb = command.split()[-2:]
        if world["faults"].get(f"{group} {verb}"):
            message = world["faults"][f"{group} {verb}"].pop()
            self.write(world)
            raise Refusal(message)
        if group == "buckets":
            if positionals[0] != "gs://bucket":
                raise Refusal(f"{positionals[0]} not found: 404.")
            print("{}")
        elif group == "application-default":
            print("a-secret-token")
        elif verb == "list":
            print(json.dumps(list(world[group].values())))
        elif verb == "create":
            self.create(world, group, positionals[0], flags)
        else:
            name = positionals[-1].partition(":")[0]
            if name not in world[group]:
                raise Refusal(f"NOT_FOUND: Resource '{name}' was not found")
            if verb == "describe":
                print(json.dumps(world[group][name]) if flags.get("format") == "json" else f"name: {name}")
            elif verb == "delete":
                self.delete(world, group, name, flags)
            else:
                return self.connect(world, name, verb, flags, positionals)
        return 0

    def create(self, world, group, name, flags):
        if name in world[group]:
            raise Refusal(f"ALREADY_EXISTS: {name}")
        labels = dict(pair.split("=") for pair in flags.get("labels", "").split(",") if pair)
        node = {"acceleratorType": flags["accelerator-type"], "labels": labels}
        if group == "tpu-vm":
            self.boot(world, name, node)
        else:
            world[group][name] = {
                "name": f"queuedResources/{name}",
                "state": {"state": "WAITING_FOR_RESOURCES"},
                "tpu": {"nodeSpec": [{"nodeId": flags["node-id"], "node": node}]},
            }
        self.write(world)

    def delete(self, world, group, name, flags):
        if "quiet" not in flags:
            raise Refusal("This prompt could not be answered because you are not in an interactive session.")
        if group == "queued-resources":
            if world[group][name]["state"]["state"] == "PROVISIONING":
                raise Refusal("FAILED_PRECONDITION: the queued resource is PROVISIONING")
            if world[group].pop(name)["state"]["state"] == "ACTIVE" and "force" not in flags:
                raise Refusal("FAILED_PRECONDITION: the queued resource is ACTIVE")
        elif "queuedResource" in world[group][name]:
            raise Refusal("FAILED_PRECONDITION: the node belongs to a queued resource")
        self.destroy(world, name)
        self.write(world)

    def connect(self, world, name, verb, flags, positionals):
        import shutil  # Here, because most of the hundreds of calls only describe.
        import subprocess

        node = world["tpu-vm"][name]
        if node["state"] != "READY":
            raise Refusal(f'This TPU has terminal state "{node["state"]}", so it cannot be used anymore.')
        chosen = flags.get("worker", "0")
        statuses = [0]
        for worker in range(HOSTS[node["acceleratorType"]]) if chosen == "all" else [int(chosen)]:
            home = self.home(name, worker)
            if verb == "scp":
                shutil.copy(positionals[0], os.path.join(home, positionals[1].partition(":")[2]))
                continue
            environment = {
                "HOME": home,
                "PATH": f"{self.folder}/worker-bin",
                "STAND_IN_CLOUD": self.folder,
                "STAND_IN_HOST": f"t1v-n-0a1b2c3d-w-{worker}",
            }
            # Through pipes, as with ssh: a process that has not let go of them keeps the command waiting.
            done = subprocess.run(
                ["bash", "-c", flags["command"]], cwd=home, env=environment, capture_output=True, timeout=60
            )
            sys.stdout.buffer.write(done.stdout)
            sys.stderr.buffer.write(done.stderr)
            statuses.append(done.returncode)
        return max(statuses)


def main():
    try:
        sys.exit(Cloud(os.environ["STAND_IN_CLOUD"]).serve(sys.argv[1:]))
    except Refusal as refusal:
        sys.exit(f"ERROR: (gcloud) {refusal}")
