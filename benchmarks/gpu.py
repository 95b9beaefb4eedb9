"""On a GPU: our accuracy and times, and a dense Mult-VAE in plain PyTorch on the same card."""

import time
from collections.abc import Iterator

import torch
from harness import WORK, Split, header, row, timed
from scipy.sparse import csr_array
from torch import nn

import gcvqae

BATCH = 500
EPOCHS = 200
CHECK_EVERY = 2


class DenseMultVAE(nn.Module):
    """Liang et al.'s network, as fast as plain PyTorch runs it: the log on the card, bfloat16, and fused Adam."""

    def __init__(self, n_items: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Dropout(0.5), nn.Linear(n_items, 600), nn.Tanh(), nn.Linear(600, 400))
        self.decoder = nn.Sequential(nn.Linear(200, 600), nn.Tanh(), nn.Linear(600, n_items))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast("cuda", torch.bfloat16):
            mean, log_variance = self.encoder(nn.functional.normalize(x)).float().chunk(2, 1)
            z = mean + self.training * torch.randn_like(mean) * (log_variance / 2).exp()
            return self.decoder(z), (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2


def _on_card(matrix: csr_array) -> torch.Tensor:
    return torch.from_numpy(matrix.astype(bool).toarray()).cuda()


def dense_curve(split: Split) -> Iterator[tuple[float, float]]:
    """NDCG@100 on the test users, and the seconds of training so far."""
    torch.manual_seed(0)
    log = _on_card(split.train.liked)
    histories = _on_card(split.test[0])
    seconds = 0.0
    network = DenseMultVAE(log.shape[1]).cuda()
    adam = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for epoch in range(1, EPOCHS + 1):
        started = time.perf_counter()
        for users in torch.randperm(len(log), device="cuda").split(BATCH):
            x = log[users].float()
            logits, divergence = network.train()(x)
            adam.zero_grad()
            kl_weight = 0.2 * min(1, epoch / 20)
            losses = kl_weight * divergence - (logits.float().log_softmax(1) * x).sum(1)
            losses.mean().backward()
            adam.step()
        torch.cuda.synchronize()
        seconds += time.perf_counter() - started
        if epoch % CHECK_EVERY == 0:
            with torch.no_grad():
                logits, _ = network.eval()(histories.float())
                scores = logits.float().masked_fill(histories, -torch.inf)
            yield split.ndcg(scores.topk(100).indices.cpu().numpy()), seconds


def gpu(split: Split) -> None:
    if not torch.cuda.is_available():
        print("There is no GPU.")
        return
    print(torch.cuda.get_device_name(), torch.__version__)
    next(dense_curve(split))  # both sides start with their kernels loaded
    gcvqae.train(split.train, epochs=1)
    header("job", "NDCG@100", "seconds")
    curve = list(dense_curve(split))
    best, seconds = max(curve)
    row("dense Mult-VAE, best epoch", best, f"{seconds:.2f}")
    ndcg, seconds = next((ndcg, seconds) for ndcg, seconds in curve if ndcg >= 0.99 * best)
    row("dense Mult-VAE, within 1% of that", ndcg, f"{seconds:.2f}")
    for epochs in range(1, 60):
        model, seconds = timed(gcvqae.train, split.train, "gcvqae", epochs=epochs)
        ndcg = split.evaluate(model)["ndcg@100"]
        if ndcg >= best:
            break
    row(f"`gcvqae`, {epochs} epochs", ndcg, f"{seconds:.2f}")
    for name in ("gcvqae", "hybrid"):
        model, seconds = timed(gcvqae.train, split.train, name)
        row(f"`{name}`, default training", split.evaluate(model)["ndcg@100"], f"{seconds:.2f}")
        _, seconds = timed(model.recommend, all_users=True, k=100)
        row(f"`{name}`, top 100 for every user", "", f"{seconds:.2f}")
        on_cpu = gcvqae.load(model.save(WORK / f"gpu-{name}.gcvqae"))
        row(f"`{name}`, that file on the CPU", split.evaluate(on_cpu)["ndcg@100"], "")
