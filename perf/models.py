"""Other libraries' models and transforms, unmodified, with random weights."""

from typing import Any

import torch

from .case import Case, pixels, register


def _module(module: torch.nn.Module, *args: Any, train: bool, pick: Any = lambda out: out) -> Case:
    module.eval().requires_grad_(train)  # eval keeps dropout out of the comparison with eager
    return Case(lambda *inputs: pick(module(*inputs)), args, parameters=tuple(module.parameters()) * train)


def graph_network(kind: str, train: bool = True, nodes: int = 20_000, typed_index: bool = False) -> Case:
    import torch_geometric
    from torch_geometric import nn

    x, edges = torch.randn(nodes, 64, requires_grad=train), torch.randint(nodes, (2, 20 * nodes))
    edges = torch_geometric.EdgeIndex(edges, sparse_size=(nodes, nodes)) if typed_index else edges
    if kind != "gin":
        layer = {"gcn": nn.GCNConv, "sage": nn.SAGEConv, "gat": lambda i, o: nn.GATConv(i, o // 4, heads=4)}[kind]
        return _module(layer(64, 64), x, edges, train=train)
    pool = lambda x, batch: nn.global_add_pool(x, batch, 100)
    steps = [(nn.GINConv(torch.nn.Linear(64, 64)), "x, edges -> x"), (pool, "x, batch -> x")]
    batch = torch.randint(100, (nodes,)).sort().values
    return _module(nn.Sequential("x, edges, batch", steps), x, edges, batch, train=train)


def registration(block: str, train: bool, side: int = 64) -> Case:
    from monai.networks.blocks import DVF2DDF, Warp

    field = ((pixels(1, 3, side, side, side) - 0.5) * 6).requires_grad_(train)
    if block == "warp":
        return _module(Warp(), pixels(1, 1, side, side, side), field, train=train)
    return _module(DVF2DDF(), field, train=train)


def torchvision_transforms(side: int = 512) -> Case:
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional as transforms

    def augment(x: torch.Tensor) -> torch.Tensor:
        x = transforms.rotate(x, 17.0, InterpolationMode.BILINEAR)
        x = transforms.center_crop(transforms.resize(x, [side // 2] * 2), [side // 3] * 2)
        return transforms.normalize(transforms.to_dtype(x, scale=True), [0.5] * 3, [0.5] * 3)

    return Case(augment, (pixels(4, 3, side, side, dtype=torch.uint8),), tolerance=2e-2)  # a rounding of uint8


def segmentation(train: bool, side: int = 384) -> Case:
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    model = lraspp_mobilenet_v3_large(weights_backbone=None)
    return _module(model, pixels(2, 3, side, side), train=train, pick=lambda out: out["out"])


def mask_rcnn() -> Case:
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    model = MaskRCNN(backbone, 3, min_size=256, max_size=256, rpn_post_nms_top_n_test=20, box_detections_per_img=4)
    return _module(model, [pixels(1, 3, 200, 200)[0]], train=False, pick=lambda out: out[0]["scores"])


def kornia_perspective(train: bool, side: int = 384) -> Case:
    from kornia.geometry.transform import warp_perspective

    matrix = torch.tensor([[0.9, 0.2, 5.0], [-0.1, 1.1, 3.0], [1e-4, 2e-4, 1.0]]).repeat(4, 1, 1)
    x = pixels(4, 3, side, side).requires_grad_(train)
    return Case(lambda x, matrix: warp_perspective(x, matrix, (side, side)), (x, matrix))


def segformer(train: bool, side: int = 256) -> Case:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    model = SegformerForSemanticSegmentation(SegformerConfig(depths=[1, 1, 1, 1], num_labels=19))
    return _module(model, pixels(1, 3, side, side), train=train, pick=lambda out: out.logits)


def deformable_detr(train: bool, side: int = 320) -> Case:
    from transformers import DeformableDetrConfig, DeformableDetrModel, ResNetConfig

    backbone = ResNetConfig(depths=[1] * 4, hidden_sizes=[32, 64, 128, 256], out_indices=[2, 3, 4], layer_type="basic")
    model = DeformableDetrModel(DeformableDetrConfig(backbone_config=backbone, encoder_layers=1, decoder_layers=1))
    for name, parameter in model.named_parameters():
        if "sampling_offsets" in name:  # at first every point lies on a pixel's centre, where the slope jumps
            parameter.data += torch.randn_like(parameter) * 0.05
    return _module(model, pixels(1, 3, side, side), train=train, pick=lambda out: out.last_hidden_state[..., :7])


for _kind in ("gcn", "sage", "gat", "gin"):
    register(f"models/pyg/{_kind}/train", graph_network, _kind, needs="torch_geometric")
register("models/pyg/sage/edge_index/train", graph_network, "sage", typed_index=True, needs="torch_geometric")
register("models/torchvision/transforms", torchvision_transforms, needs="torchvision")
register("models/torchvision/mask_rcnn", mask_rcnn, needs="torchvision")
for _train in (False, True):
    _suffix = "/train" * _train
    register(f"models/monai/warp{_suffix}", registration, "warp", _train, needs="monai")
    register(f"models/monai/dvf2ddf{_suffix}", registration, "dvf2ddf", _train, needs="monai")
    register(f"models/kornia/perspective{_suffix}", kornia_perspective, _train, needs="kornia")
    register(f"models/torchvision/lraspp{_suffix}", segmentation, _train, needs="torchvision")
    register(f"models/transformers/segformer{_suffix}", segformer, _train, needs="transformers")
    register(f"models/transformers/deformable_detr{_suffix}", deformable_detr, _train, needs="transformers")
