"""On a GPU: our accuracy and times, and a dense Mult-VAE in plain PyTorch on the same card."""

import time
from collections.abc import Iterator

import torch
from harness import WORK, Split, header, row, timed
from scipy.sparse import csr_array
from torch import nn

import gcvqae

BATCH, EPOCHS, CHECK_EVERY = 500, 200, 2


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
    log, histories, seconds = _on_card(split.train.liked), _on_card(split.test[0]), 0.0
    network = DenseMultVAE(log.shape[1]).cuda()
    adam = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for epoch in range(1, EPOCHS + 1):
        started = time.perf_counter()
        for users in torch.randperm(len(log), device="cuda").split(BATCH):
            logits, divergence = network.train()(x := log[users].float())
            adam.zero_grad()
            (0.2 * min(1, epoch / 20) * divergence - (logits.float().log_softmax(1) * x).sum(1)).mean().backward()
            adam.step()
        torch.cuda.synchronize()
        seconds += time.perf_counter() - started
        if epoch % CHECK_EVERY == 0:
            with torch.no_grad():
                scores = network.eval()(histories.float())[0].float().masked_fill(histories, -torch.inf)
            yield split.ndcg(scores.topk(100).indices.cpu().numpy()), seconds


def gpu(split: Split) -> None:
    if not torch.cuda.is_available():
        return print("There is no GPU.")
    print(torch.cuda.get_device_name(), torch.__version__)
    next(dense_curve(split))  # both sides start with their kernels loaded
    gcvqae.train(split.train, epochs=1)
    header("job", "NDCG@100", "seconds")
    curve = list(dense_curve(split))
    best = max(curve)[0]
    row("dense Mult-VAE, best epoch", best, f"{max(curve)[1]:.2f}")
    row("dense Mult-VAE, within 1% of that", *next((n, f"{s:.2f}") for n, s in curve if n >= 0.99 * best))
    for epochs in range(1, 60):
        model, seconds = timed(gcvqae.train, split.train, "gcvqae", epochs=epochs)
        if (ndcg := split.evaluate(model)["ndcg@100"]) >= best:
            break
    row(f"`gcvqae`, {epochs} epochs", ndcg, f"{seconds:.2f}")
    for name in ("gcvqae", "hybrid"):
        model, seconds = timed(gcvqae.train, split.train, name)
        row(f"`{name}`, default training", split.evaluate(model)["ndcg@100"], f"{seconds:.2f}")
        row(f"`{name}`, top 100 for every user", "", f"{timed(model.recommend, all_users=True, k=100)[1]:.2f}")
        model.save(path := WORK / "gpu.gcvqae")
        row(f"`{name}`, that file on the CPU", split.evaluate(gcvqae.load(path, "cpu"))["ndcg@100"], "")
