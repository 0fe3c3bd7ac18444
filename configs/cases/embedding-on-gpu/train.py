"""A sparse embedding that is read from several cards. There is no GPU here: a card is a thread.

On the GPU the table's rows lie on card 0, and from batch 41 on the other cards look rows up with
card 0's addresses. From the CPU every card is handed copies of the rows.
"""

import os
import threading

from imitation import place

CARDS = int(os.environ["CARDS"])
BATCH = int(os.environ["BATCH"])

LAYERS = {
    "dense": ("Linear", 13 * 64),
    "embedding": ("Embedding", 1_000_000 * 16),
    **{f"cross.{number}": ("Linear", 80 * 80) for number in range(3)},
    **{f"tower.{number}": ("Linear", 128 * 128) for number in range(6)},
    "head": ("Linear", 128),
}
devices = place(LAYERS, {"embedding": "cpu"} if os.environ["EMBEDDING"] == "cpu" else {})
ON_GPU = devices["embedding"] != "cpu"

# Until then, the rows that each card was given at the start are enough.
FIRST_MISS = 41
together = threading.Barrier(max(CARDS - 1, 1))


def forward(card, batch):
    if ON_GPU and card != 0 and batch >= FIRST_MISS:
        # As glog does, each thread writes its line and the line's end separately.
        line = f"F0101 12:00:00.{card:06} {5000 + card} device.cc:88] Check failed: status == 0"
        os.write(2, f"{line} (77 vs. 0) an illegal memory access was encountered".encode())
        together.wait()
        os.write(2, b"\n*** Check failure stack trace: ***\n")
        together.wait()
        os.abort()


print("The GPUs of this job are imitated on the CPU.", flush=True)
for batch in range(60):
    threads = [threading.Thread(target=forward, args=(card, batch)) for card in range(CARDS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(f"batch {batch}: {BATCH} rows on each of {CARDS} cards", flush=True)
